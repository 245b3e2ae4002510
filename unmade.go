package furrow

import "fmt"

// A handle is unmade if it is nil or zero, as after a constructor that failed.
// Its calls fail with these errors.
var (
	errUnmadeBroker   = fmt.Errorf("%w: the Broker is nil or zero: get one from Open", ErrInvalid)
	errUnmadeProducer = fmt.Errorf("%w: the producer is nil or zero: get one from a Broker", ErrInvalid)
	errUnmadeSend     = fmt.Errorf("%w: %w", ErrNotStored, errUnmadeProducer)
	errUnmadeConsumer = fmt.Errorf("%w: the Consumer is nil or zero: get one from Broker.NewConsumer", ErrInvalid)
	errUnmadeMember   = fmt.Errorf("%w: the Member is nil or zero: get one from Broker.JoinGroup", ErrInvalid)
)

func (b *Broker) unmade() bool        { return b == nil || b.backend == nil }
func (p *Producer) unmade() bool      { return p == nil || p.writer == nil }
func (n *NamedProducer) unmade() bool { return n == nil || n.producer == nil }
func (c *Consumer) unmade() bool      { return c == nil || c.reader == nil }
func (m *Member) unmade() bool        { return m == nil || m.joiner == nil }
