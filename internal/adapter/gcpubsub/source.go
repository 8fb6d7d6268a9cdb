package gcpubsub

import (
	"context"

	"github.com/freshet-hub/freshet/internal/sink/message"
	"github.com/freshet-hub/freshet/internal/source"
)

type feeder struct{ *Subscription }

// ConnectSource is a source.Connect.
func ConnectSource(spec source.Spec) (source.Source, error) {
	if err := spec.Takes("stream", "streams", "format"); err != nil {
		return nil, err
	}
	subscription, err := NewSubscription(spec.Address)
	if err != nil {
		return nil, err
	}
	return feeder{subscription}, nil
}

func (f feeder) Endpoints() []string {
	endpoints := []string{endpointOf(f.path())}
	if topic := f.topic.Load(); topic != nil {
		endpoints = append(endpoints, endpointOf(*topic))
	}
	return endpoints
}

func (f feeder) Run(ctx context.Context, intake source.Intake) error {
	return f.receive(ctx, func(ctx context.Context, batch []source.Message) error {
		for i := range batch {
			m := &batch[i]
			message.Received(m.Headers, false)
			// What a hub's sink sends again is a new message to Pub/Sub.
			if id, hub := m.Headers[message.IDHeader], m.Headers[source.HubHeader]; id != "" && hub != "" {
				m.ID = hub + "/" + m.Headers[source.SinkHeader] + "/" + id
			}
		}
		return intake.Messages(ctx, batch)
	}, func() { intake.Well(-1) })
}
