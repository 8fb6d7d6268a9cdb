package viewrunner

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/freshet-hub/freshet/change"
	"github.com/freshet-hub/freshet/internal/cluster/router"
	"github.com/freshet-hub/freshet/internal/engine"
	"github.com/freshet-hub/freshet/internal/engine/follow"
	"github.com/freshet-hub/freshet/wire"
)

// Service runs the views on the partitions that one node owns, and answers for them on all partitions. It is safe for
// concurrent use.
type Service struct {
	router *router.Router
	calls  calls
	// views is replaced, never changed.
	views atomic.Pointer[[]*View]

	// mu guards partitions and each one's map of runners. It is taken before any runner's mu.
	mu         sync.Mutex
	partitions map[*engine.Partition]*Partition
}

type calls struct {
	build  router.Call[viewVersion, string]
	apply  router.Call[delta, int]
	status router.Call[statusRequest, wire.ViewStatus]
	wait   router.Call[waitRequest, waitAnswer]
}

// viewVersion names a version of a definition. The nodes of a cluster do not all learn of a new one at the same moment.
type viewVersion struct {
	Name        string
	Fingerprint string
	Removing    bool
}

func versionOf(v *View) viewVersion {
	return viewVersion{Name: v.Name, Fingerprint: v.Fingerprint, Removing: v.Removing}
}

// New returns a service that has no views yet. It must be called before the router serves other nodes.
func New(partitions *router.Router) *Service {
	s := &Service{router: partitions, partitions: map[*engine.Partition]*Partition{}}
	s.views.Store(new([]*View))
	s.calls = calls{
		build:  router.Define(partitions, "view-build", s.answerBuild),
		apply:  router.Define(partitions, "view-apply", s.answerApply),
		status: router.Define(partitions, "view-status", s.answerStatus),
		wait:   router.Define(partitions, "view-wait", s.answerWait),
	}
	return s
}

// Set replaces the list of views, without waiting. A view that is no longer listed stops, and keeps its rows and its
// state. A view that is the same pointer as before is not disturbed.
func (s *Service) Set(views []*View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.views.Store(&views)
	for _, p := range s.partitions {
		p.assign(views)
	}
}

func (s *Service) find(name string) (*View, error) {
	for _, v := range *s.views.Load() {
		if v.Name == name {
			return v, nil
		}
	}
	return nil, wire.Errorf(wire.NotFound, "there is no view %q; see: freshet view list", name)
}

// inputsOf returns the partitions that run an input stage of a view.
func (s *Service) inputsOf(v *View) []int { return s.router.Placement().In(v.From) }

// outputOf returns the partition that runs the output stage of a view.
func (s *Service) outputOf(v *View) int { return s.router.Placement().Anchor(v.Keys) }

// partitionsOf returns the partitions that have, or may have had, a stage of a view.
func (s *Service) partitionsOf(v *View) []int {
	if v.Removing {
		return s.router.Placement().All()
	}
	numbers := append([]int{s.outputOf(v)}, s.inputsOf(v)...)
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

// runnerOf returns nil if the partition does not know the view.
func (s *Service) runnerOf(partition *engine.Partition, name string) *runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.partitions[partition]; p != nil {
		return p.runners[name]
	}
	return nil
}

// answerBuild returns the ID of the output stage's build, or "" until that stage runs this version of the view.
func (s *Service) answerBuild(_ context.Context, p *engine.Partition, of viewVersion) (string, error) {
	if r := s.runnerOf(p, of.Name); r != nil {
		if o := r.output.Load(); o != nil && versionOf(o.view) == of {
			return o.build, nil
		}
	}
	return "", nil
}

// answerApply hands the output stage a delta from another partition.
func (s *Service) answerApply(ctx context.Context, p *engine.Partition, d delta) (size int, err error) {
	r := s.runnerOf(p, d.View)
	if r == nil {
		return 0, errOutputClosed
	}
	o := r.output.Load()
	if o == nil {
		return 0, errOutputClosed
	}
	// The session has to see a failure, and may have a publication or a compaction to do.
	defer r.wake()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(o.session, cancel)()
	return o.apply(ctx, d, nil)
}

// Partition is the views of one partition that this node owns.
type Partition struct {
	service *Service
	engine  *engine.Partition
	// started is a version that was issued at this start of the partition, and so differs from that of any other.
	started change.Version
	runners map[string]*runner

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Attach starts the views of a partition. It must be called before the partition trims its log.
func (s *Service) Attach(partition *engine.Partition) *Partition {
	p := &Partition{service: s, engine: partition, started: partition.Clock.Reserve(1), runners: map[string]*runner{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.running.Go(p.watchLayout)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.partitions[partition] = p
	p.assign(*s.views.Load())
	return p
}

// Close stops the partition's views. Whatever they have not logged is done again at the next start.
func (p *Partition) Close() {
	p.service.mu.Lock()
	delete(p.service.partitions, p.engine)
	p.service.mu.Unlock()
	p.cancel()
	p.running.Wait()
}

// Followers returns the views as followers of the partition's log. Every write calls it, so on a hub without views it
// does not take the lock that all partitions share.
func (p *Partition) Followers() (followers []follow.Follower) {
	if len(*p.service.views.Load()) == 0 {
		return nil
	}
	p.eachRunner(func(r *runner) { followers = append(followers, r) })
	return followers
}

func (p *Partition) eachRunner(visit func(*runner)) {
	p.service.mu.Lock()
	defer p.service.mu.Unlock()
	for _, r := range p.runners {
		visit(r)
	}
}

// watchLayout wakes the views whenever the storages change.
func (p *Partition) watchLayout() {
	for p.ctx.Err() == nil {
		changed := p.engine.Storages.LayoutChanged()
		p.eachRunner((*runner).wake)
		select {
		case <-changed:
		case <-p.ctx.Done():
		}
	}
}

// assign gives each view a runner. The caller holds Service.mu.
func (p *Partition) assign(views []*View) {
	listed := make(map[string]bool, len(views))
	for _, v := range views {
		listed[v.Name] = true
		if r := p.runners[v.Name]; r != nil {
			r.assign(v)
			continue
		}
		r := newRunner(p, v.Name)
		r.assign(v)
		p.runners[v.Name] = r
		p.running.Go(r.run)
	}
	for name, r := range p.runners {
		if !listed[name] {
			r.assign(nil)
		}
	}
}

// retire forgets a runner if its view is no longer listed, and reports whether it did. Only the runner calls it, so a
// view never has two runners at once.
func (p *Partition) retire(r *runner) bool {
	p.service.mu.Lock()
	defer p.service.mu.Unlock()
	if r.assignment.view != nil {
		return false
	}
	r.assignment.cancel()
	delete(p.runners, r.name)
	return true
}
