// Package wire defines the messages of the protocol as plain Go values, and
// converts them to and from the frames of a stream. It decides nothing, and owns no stream.
package wire

import "time"

// MaxTopicLength is the longest topic name, in bytes.
const MaxTopicLength = 255

// A Message is the content of one frame: a [Membership] or [Broadcast] message
// of a topic, or one of the stream's own.
type Message interface{ message() }

// Addressed is a message with its topic, which is empty for the stream's own.
type Addressed struct {
	Topic   string
	Message Message
}

// Hello is the first message in each direction of a stream.
type Hello struct {
	Instance       uint64 // random, and constant until the sender restarts
	Counter        uint64 // higher in each later Hello of the instance
	MaxMessageSize int
	Timeout        time.Duration // how long the sender waits for Progress
	Self           Contact       // zero if the sender gave no valid record
	Features       Features
}

// Progress tells the peer how many of its bytes have been read.
type Progress struct{ Bytes uint64 }

// Goodbye says that nothing follows but Progress and Ack.
type Goodbye struct{}

// Ack says that the sender has read everything up to the peer's Goodbye.
type Ack struct{}

// Unknown stands for a frame of a later version, which is to be ignored.
type Unknown struct{}

func (Hello) message()    {}
func (Progress) message() {}
func (Goodbye) message()  {}
func (Ack) message()      {}
func (Unknown) message()  {}
