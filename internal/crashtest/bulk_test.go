package crashtest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow/internal/simfs"
	"github.com/furrow/furrow/message"
	"github.com/furrow/furrow/topic"
)

// sendBulkInParts sends more than bulkBytes in one round, though in no one append.
func (r *rig) sendBulkInParts() {
	var sends []*send
	for range 3 {
		sends = append(sends, r.compose("t", 0, message.Message{Value: r.value(bulkBytes / 2)}))
	}
	r.deliver(direct, sends...)
}

func TestBulkInSeveralAppendsIsWrittenOnce(t *testing.T) {
	withTopic(t, topic.Config{}, func(t *testing.T, r *rig) {
		r.sendBulkInParts() // the journal grows, in case it is needed
		r.fill("t", 0, 1)
		journalBytes, syncs := 0, 0
		r.failCalls(func(call simfs.Call) error {
			if call.Op == simfs.OpWrite && strings.Contains(call.Path, "journal") {
				journalBytes += call.Bytes
			}
			if call.IsSync() {
				syncs++
			}
			return nil
		})
		r.cutEveryCall()
		r.sendBulkInParts()
		assert.Less(t, journalBytes, 1000)
		assert.Equal(t, 2, syncs)
		r.settle()
		r.everyPowerCut()
	})
}

func TestTheJournalTakesBulkThatItsSegmentRefuses(t *testing.T) {
	for _, op := range []simfs.Op{simfs.OpCreate, simfs.OpWrite, simfs.OpSync, simfs.OpSyncDir} {
		withTopic(t, topic.Config{}, func(t *testing.T, r *rig) {
			r.failCalls(simfs.FailNth(1, func(call simfs.Call) bool { return call.Op == op && strings.Contains(call.Path, "/t/0") }, simfs.ErrIO))
			r.cutEveryCall()
			r.sendBulkInParts()
			require.EqualValues(t, 3, r.partition("t", 0).End())
			r.sendBulkInParts()
			r.settle()
			r.everyPowerCut()
		})
	}
}
