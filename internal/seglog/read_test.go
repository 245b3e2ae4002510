package seglog

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/furrow/furrow/fault"
	"github.com/furrow/furrow/internal/filecache"
	"github.com/furrow/furrow/internal/segfile"
	"github.com/furrow/furrow/internal/vfs"
	"github.com/furrow/furrow/message"
)

// logOf returns a log with one message in each batch, and segments of the given lengths.
func logOf(t *testing.T, lengths ...int) *Log {
	t.Helper()
	files := filecache.New(vfs.OS, 8, false)
	t.Cleanup(func() { require.NoError(t, files.Close()) })
	l := New(&segfile.Dir{Path: t.TempDir(), Files: files, Indexes: new(segfile.IndexCache)})
	for _, length := range lengths {
		l.RollAt(l.End())
		for range length {
			var e message.Encoder
			e.Reset(message.Encoding{}, l.End(), time.Now())
			require.NoError(t, e.Add(&message.Message{Value: []byte("v")}))
			data, err := e.Finish()
			require.NoError(t, err)
			l.Active().Stage(data, false, 1)
		}
	}
	return l
}

// A segment leaves the list a moment before it is retired. These are the logs
// that a reader at the end of the first segment can meet in that moment.
func TestReaderOfAnUnlistedSegmentSkipsNothing(t *testing.T) {
	for name, change := range map[string]func(l *Log){
		"deleted": func(l *Log) {
			l.start.Store(2)
			l.replacePrefix(1, nil)
		},
		"merged with the next": func(l *Log) { l.replacePrefix(2, logOf(t, 4).Segments()) },
	} {
		t.Run(name, func(t *testing.T) {
			l := logOf(t, 2, 2, 2)
			var c Cursor
			_, err := l.Read(&c, l.End(), nil, math.MaxInt32)
			require.NoError(t, err)
			require.EqualValues(t, 2, c.Offset())
			change(l)
			_, err = l.Read(&c, l.End(), nil, 1)
			require.NoError(t, err)
			require.EqualValues(t, 3, c.Offset())
		})
	}
}

func TestReaderOvertakenByRetentionIsToldSo(t *testing.T) {
	const count = 20_000
	lengths := make([]int, count)
	for i := range lengths {
		lengths[i] = 1
	}
	l := logOf(t, lengths...)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for start := int64(1); start < count; start++ {
			rest := l.Segments()[1:]
			l.start.Store(start)
			l.segments.Store(&rest)
		}
	}()
	for from := int64(0); from < count-1; from = l.Start() {
		var c Cursor
		c.MoveTo(from)
		if _, err := l.Read(&c, count, nil, 1); err != nil {
			require.ErrorIs(t, err, fault.ErrOutOfRange)
		} else {
			require.Equal(t, from+1, c.Offset())
		}
	}
	<-done
}
