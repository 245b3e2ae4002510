package topic

import (
	"fmt"
	"slices"
	"strings"

	"github.com/furrow/furrow/fault"
)

// SyncMode says when a topic's writes are forced to the disk.
type SyncMode int

const (
	// SyncDefault means [SyncAlways].
	SyncDefault SyncMode = iota
	// SyncAlways syncs before it acknowledges: messages survive a power cut,
	// and readers see only what is durable. Concurrent writers share a sync.
	SyncAlways
	// SyncInterval syncs on a timer. Messages survive a crash of the process,
	// but a power cut may take the last interval's.
	SyncInterval
	// SyncNever leaves syncing to the operating system. Messages survive a
	// crash of the process, but a power cut may take any recent ones.
	SyncNever
)

func syncModeNames() []string { return []string{"default", "always", "interval", "never"} }

// String returns "default", "always", "interval" or "never".
func (m SyncMode) String() string {
	if m < SyncDefault || m > SyncNever {
		return fmt.Sprintf("SyncMode(%d)", int(m))
	}
	return syncModeNames()[m]
}

// MarshalText returns the mode's name.
func (m SyncMode) MarshalText() ([]byte, error) {
	if m < SyncDefault || m > SyncNever {
		return nil, fmt.Errorf("%w: unknown sync mode %d", fault.ErrInvalid, int(m))
	}
	return []byte(m.String()), nil
}

// UnmarshalText reads a mode's name, in any letter case.
func (m *SyncMode) UnmarshalText(text []byte) error {
	index := slices.Index(syncModeNames(), strings.ToLower(string(text)))
	if index < 0 {
		return fmt.Errorf("%w: unknown sync mode %q: want always, interval or never", fault.ErrInvalid, text)
	}
	*m = SyncMode(index)
	return nil
}
