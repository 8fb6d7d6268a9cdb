package history

import (
	"cmp"
	"slices"
)

// Page is some changes in order. It may have none although more follow.
type Page struct {
	Records []Record
	// Through is the stamp up to which the page has every change. It is empty if no change follows.
	Through Stamp
}

// Merge returns the first changes of several pages that start at the same stamp: at most limit, and only as many as
// are sure to be followed by no earlier one.
func Merge(pages []Page, limit int) (merged Page) {
	type stamped struct {
		stamp  Stamp
		record *Record
	}
	var all []stamped
	for _, page := range pages {
		if page.Through != "" && (merged.Through == "" || page.Through < merged.Through) {
			merged.Through = page.Through
		}
		for i := range page.Records {
			all = append(all, stamped{page.Records[i].Stamp(), &page.Records[i]})
		}
	}
	slices.SortFunc(all, func(a, b stamped) int { return cmp.Compare(a.stamp, b.stamp) })
	bytes := 0
	for i, next := range all {
		if merged.Through != "" && next.stamp > merged.Through {
			break
		}
		if i == limit || bytes >= PageBytes {
			merged.Through = all[i-1].stamp
			break
		}
		bytes += len(next.record.Value)
		merged.Records = append(merged.Records, *next.record)
	}
	return merged
}
