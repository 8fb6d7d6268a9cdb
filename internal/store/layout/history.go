package layout

// HistoryRisk describes a change of a storage that would remove versions from its history before their time.
type HistoryRisk struct {
	From, To *Assignment
}

// HistoryRisks returns the risks in a change of the configured storages. A storage that is removed has none, because
// its history stays in its database, as its rows do.
func HistoryRisks(before, wanted Assignments) (risks []HistoryRisk) {
	for i := range before {
		from := &before[i]
		if from.History == 0 || !from.Persistent() {
			continue
		}
		keepers := without(wanted, func(a Assignment) bool { return !a.Persistent() || a.History < from.History })
		for j := range wanted {
			to := &wanted[j]
			// A storage applies a shorter setting at once, and so before another could have copied its history.
			if to.Name == from.Name && (to.History < from.History || !keepers.Covers(from.Scope)) {
				risks = append(risks, HistoryRisk{From: from, To: to})
			}
		}
	}
	return risks
}

// UnconsentedHistoryRisks returns the risks on the way from the settled storages to those of a file. It leaves out the
// storages that were added at run time, since each edit of those was checked when it was made.
func (l *Layout) UnconsentedHistoryRisks(file Configs, wanted Assignments) []HistoryRisk {
	allowed := func(r HistoryRisk) bool { return !file.Has(r.From.Name) || l.hasConsent(r.From.ID(), wanted) }
	return without(HistoryRisks(l.Settled, wanted), allowed)
}

// Refusal returns the error for a risk that has no consent.
func (r HistoryRisk) Refusal() error {
	loss := &LossError{Storage: r.From.Name, History: true}
	loss.reason = r.From.String() + " has a history of " + r.From.History.String() + ", and "
	switch {
	case r.To.History == 0:
		loss.reason += "its new definition lacks the setting history"
	case r.To.History < r.From.History:
		loss.reason += "would keep only " + r.To.History.String()
	default:
		loss.reason += "no storage would keep that for all of " + r.From.Scope.Outer().String()
	}
	return loss
}
