package router

import "context"

// minScanMemory is the least memory with which a partition sorts or groups.
const minScanMemory = 256 << 10

// LeaseScanMemory takes memory for one partition's part of a sort or an aggregate, which has no use for more than most
// bytes. All parts of the query together get up to half of what is free, so a query that starts while others run spills
// sooner. The last eighth of the budget is leased only in the least amount, so that many more can start without a wait.
func (r *Router) LeaseScanMemory(ctx context.Context, parts, most int) (bytes int, release func(), err error) {
	lease := r.ScanMemory.Lease(nil)
	free := r.ScanMemory.Free()
	share := min(free/2, free-r.ScanMemory.Size()/8)
	for bytes = min(most, share/max(1, parts)); bytes > minScanMemory; bytes /= 2 {
		if lease.Try(bytes) {
			return bytes, lease.Release, nil
		}
	}
	return minScanMemory, lease.Release, lease.Grow(ctx, minScanMemory)
}
