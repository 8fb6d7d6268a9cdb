package replica

// Follows reports whether a key is among those that the storage keeps.
func (s *Storage) Follows(key string) bool { return s.Scope.contains(key) }
