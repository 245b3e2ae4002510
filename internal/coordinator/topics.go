package coordinator

import (
	"slices"

	"github.com/furrow/furrow/internal/replica"
	"github.com/furrow/furrow/message"
)

// Topics tells a coordinator about topics whose data may be on other nodes.
type Topics interface {
	Lookup(name string) (id string, partitions int, ok bool)
	// Bounds must not block. It is ok only if end is no lower than the leader's
	// high watermark.
	Bounds(name string, partition int) (start, end int64, ok bool)
}

// SetTopics has the coordinator ask t what the local store cannot tell it.
func (c *Coordinator) SetTopics(t Topics) { c.topics.Store(&t) }

func (c *Coordinator) lookup(name string) (id string, partitions int, ok bool) {
	if topics := c.topics.Load(); topics != nil {
		return (*topics).Lookup(name)
	}
	t, err := c.store.Topic(name)
	if err != nil {
		return "", 0, false
	}
	return t.ID(), len(t.Partitions()), true
}

// local returns this store's replica of a partition, or nil, and whether its log
// is the one that counts.
func (c *Coordinator) local(name, id string, partition int) (p *replica.Partition, decides bool) {
	t, err := c.store.Topic(name)
	if err != nil || t.ID() != id {
		return nil, false
	}
	if p, err = t.Partition(partition); err != nil || p.Err() != nil {
		return nil, false
	}
	return p, p.Role().Leads || !c.store.Managed()
}

func (c *Coordinator) boundsElsewhere(name string, partition int) (start, end int64, ok bool) {
	if topics := c.topics.Load(); topics != nil {
		return (*topics).Bounds(name, partition)
	}
	return 0, 0, false
}

// epochBefore returns the leader epoch of the message before offset, or -1.
func epochBefore(p *replica.Partition, offset int64) int32 {
	for _, e := range slices.Backward(p.Epochs()) {
		if e.Start < offset {
			return e.Epoch
		}
	}
	return -1
}

// afterCut moves a position back to where its log was cut, if it was. The answer
// stays the same however much is appended later, as a cut raises the epoch.
func (c *Coordinator) afterCut(k key, at position) position {
	p, decides := c.local(at.topic, k.topicID, k.partition)
	if !decides {
		return at
	}
	end := p.End()
	if at.epoch >= 0 {
		_, end = p.EpochEnd(at.epoch)
	}
	if at.offset > end {
		at.cutFrom = max(at.cutFrom, at.offset)
		at.offset, at.epoch = end, epochBefore(p, end)
	}
	return at
}

// onlyGapsFrom reports whether p has no message for a consumer from offset on.
func onlyGapsFrom(p *replica.Partition, offset int64) bool {
	var cursor replica.Cursor
	cursor.MoveTo(offset)
	decoder := message.Decoder{Verified: true}
	for {
		data, err := p.Read(&cursor, nil, 1)
		if err != nil || len(data) == 0 {
			return err == nil
		}
		decoder.Reset(data, offset)
		if decoder.Next(new(message.Record)) || decoder.Err() != nil {
			return false
		}
	}
}
