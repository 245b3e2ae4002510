// Package replication keeps a warm standby of a broker: a second store, on
// another machine, that can take over with nothing acknowledged lost.
//
// One broker is the [Leader]. Each [Follower] pulls from it, through a
// [Transport], its topics and their settings, its messages byte for byte, its
// deletions, group offsets and producer state. The application goes on using
// the same [furrow.Broker] on both sides; a follower's serves reads only.
//
// A follower that has caught up joins the in-sync set. A write at acks -1, the
// default, is acknowledged once the whole set has stored it, and consumers see
// it only then. Acks 1 waits for the leader alone.
//
// Two nodes cannot tell a dead peer from a broken network, so nothing here is
// decided by a timeout. While an in-sync follower is down, writes at acks -1
// fail when their context ends, until it returns or [Leader.Remove] is called.
// When the leader is down, [Follower.Promote] replaces it, and it can come back
// with [Follow]. Never do both about the same outage: a follower that was removed
// lacks what was acknowledged afterwards. For failover that decides by itself,
// see package cluster.
package replication
