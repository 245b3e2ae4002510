// Package replication keeps copies of a store on other nodes, which pull from
// it through a [Transport].
package replication
