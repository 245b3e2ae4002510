package furrow

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// DeadLetter says where a message in a dead-letter topic came from, and why. The
// message keeps its key, value, timestamp and headers, and has these as further
// headers, in text: furrow.dead.group, .topic, .partition, .offset, .attempts
// and .error.
type DeadLetter struct {
	Group     string
	Topic     string
	Partition int
	Offset    int64
	Attempts  int
	// Error is the text of the last error, up to 1 KiB.
	Error string
}

const (
	deadLetterPrefix = "furrow.dead."
	// maxErrorBytes bounds the text of the error in a dead letter.
	maxErrorBytes = 1024
)

// ParseDeadLetter reads the headers of a dead letter. It reports false for any
// other message.
func ParseDeadLetter(m Message) (DeadLetter, bool) {
	fields := map[string]string{}
	for _, h := range m.Headers {
		if name, ok := strings.CutPrefix(h.Name, deadLetterPrefix); ok {
			fields[name] = string(h.Value)
		}
	}
	partition, partitionErr := strconv.Atoi(fields["partition"])
	offset, offsetErr := strconv.ParseInt(fields["offset"], 10, 64)
	attempts, attemptsErr := strconv.Atoi(fields["attempts"])
	if cmp.Or(partitionErr, offsetErr, attemptsErr) != nil {
		return DeadLetter{}, false
	}
	return DeadLetter{fields["group"], fields["topic"], partition, offset, attempts, fields["error"]}, true
}

// wrap returns m with d's headers, in the place of any from an earlier failure.
func (d DeadLetter) wrap(m Message) Message {
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h Header) bool { return strings.HasPrefix(h.Name, deadLetterPrefix) })
	for _, field := range [][2]string{
		{"group", d.Group}, {"topic", d.Topic}, {"partition", strconv.Itoa(d.Partition)}, {"offset", strconv.FormatInt(d.Offset, 10)},
		{"attempts", strconv.Itoa(d.Attempts)}, {"error", strings.ToValidUTF8(d.Error[:min(len(d.Error), maxErrorBytes)], "")},
	} {
		m.Headers = append(m.Headers, Header{Name: deadLetterPrefix + field[0], Value: []byte(field[1])})
	}
	return m
}
