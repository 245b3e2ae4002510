package furrow_test

import (
	"errors"
	"testing"
	"time"

	"github.com/furrow/furrow"
	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/message"
	"github.com/furrow/furrow/topic"
)

func TestATimeDoesNotSkipMessagesThatHaveNone(t *testing.T) {
	q := onBroker(t, furrowtest.New(t))
	now := time.Now()
	q.create("jobs", topic.Config{})
	q.send("jobs", 0, furrow.Message{Timestamp: now.Add(-time.Hour)})
	q.NoError(q.b.AlterTopic(q.ctx, "jobs", func(c *topic.Config) { c.Format = message.FormatV0 }))
	q.send("jobs", 0, valueOf("no timestamp"))

	c, err := q.b.NewConsumer("jobs", 0, furrow.ConsumerOptions{From: furrow.AtTime(now.Add(-2 * time.Hour))})
	q.NoError(err, "an older message has a timestamp")
	recent := furrow.AtTime(now.Add(-time.Minute))
	q.ErrorIs(c.Seek(q.ctx, recent), errors.ErrUnsupported)
	q.Zero(c.Offset())
	_, err = q.b.ResetGroup(q.ctx, "g", furrow.ResetOptions{Topics: []string{"jobs"}, To: recent})
	q.ErrorIs(err, errors.ErrUnsupported)
	_, err = q.b.JoinGroup(q.ctx, furrow.GroupOptions{Group: "g", Topics: []string{"jobs"}, From: recent})
	q.ErrorIs(err, errors.ErrUnsupported)
}
