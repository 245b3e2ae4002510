// Package fault holds the errors that every layer of Furrow shares, so that
// one errors.Is test matches wherever a failure began. The root package gives
// those that a Broker can return under its own name too.
//
// An error from a write matches two values: its cause, and one of
// [ErrNotStored] and [ErrOutcomeUnknown], which says whether a retry can
// store the message twice. A feature that a topic's format or a broker cannot
// offer is [errors.ErrUnsupported].
package fault

import "errors"

// The outcome of a failed write.
var (
	// ErrNotStored says that the write left nothing behind.
	ErrNotStored = errors.New("not stored")
	// ErrOutcomeUnknown says that the write may still appear, once.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// Causes in the caller's input.
var (
	// ErrInvalid is a name, option or argument that is not allowed.
	ErrInvalid = errors.New("invalid argument")
	// ErrTooLarge is a size or count past its limit.
	ErrTooLarge = errors.New("too large")
	// ErrOutOfRange matches every [RangeError].
	ErrOutOfRange = errors.New("offset out of range")
	// ErrUnknownTopic is a topic that does not exist, or a handle on one that
	// was deleted.
	ErrUnknownTopic = errors.New("unknown topic")
	// ErrUnknownGroup is a group with neither members nor offsets.
	ErrUnknownGroup = errors.New("unknown group")
	// ErrTopicExists is a topic name that is taken.
	ErrTopicExists = errors.New("topic exists")
	// ErrDuplicate is a message that its producer has stored before.
	ErrDuplicate = errors.New("duplicate message")
	// ErrSequence is an idempotent Kafka producer's batch that neither follows its
	// last one nor repeats one of its last five.
	ErrSequence = errors.New("sequence number out of order")
	// ErrConflict is a call whose condition on the present state does not hold.
	ErrConflict = errors.New("conflict")
	// ErrFenced is a call from a producer, group member or leader that has
	// been replaced.
	ErrFenced = errors.New("fenced")
)

// Causes in the state of the store.
var (
	// ErrClosed is a call after Close.
	ErrClosed = errors.New("closed")
	// ErrLocked is a directory that another writer has open.
	ErrLocked = errors.New("directory is open in another writer")
	// ErrReadOnly is a change to a store that was opened read-only.
	ErrReadOnly = errors.New("store is read-only")
	// ErrFull is a full disk or a used-up quota. Writes resume once there is room.
	ErrFull = errors.New("store is full")
	// ErrCorrupt matches every kind of damage to stored bytes.
	ErrCorrupt = errors.New("corrupt data")
	// ErrNotLeader matches every [NotLeaderError].
	ErrNotLeader = errors.New("not the leader")
	// ErrNotEnoughReplicas is a write that waits for all replicas while fewer
	// than the topic's minimum are in sync.
	ErrNotEnoughReplicas = errors.New("not enough replicas in sync")
	// ErrNoQuorum is a change to a cluster while most of its nodes are out of reach.
	ErrNoQuorum = errors.New("no quorum")
)
