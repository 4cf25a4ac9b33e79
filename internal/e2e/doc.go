// Package e2e holds the tests that drive whole nodes through the public API, on
// loopback or on a simulated network. It has no code of its own.
package e2e
