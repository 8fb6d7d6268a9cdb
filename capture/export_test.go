package capture

// ForgoReturningOld has the plugin treat PostgreSQL as one before version 18.
func (p *Plugin) ForgoReturningOld() { p.returnsOld = false }
