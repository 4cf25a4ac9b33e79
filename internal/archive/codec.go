package archive

import (
	"encoding/binary"
	"hash/crc32"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the name too, so that a value under another's key counts as damaged.
func checksum(name string, value []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(name), castagnoli), castagnoli, value)
}

func unseal(name string, value []byte) ([]byte, error) {
	n := len(value) - crc32.Size
	if n < 0 || checksum(name, value[:n]) != binary.BigEndian.Uint32(value[n:]) {
		return nil, errDamaged
	}
	return value[:n:n], nil
}

// An encoder builds a value from varints and strings of bytes.
type encoder []byte

func (e *encoder) uints(values ...uint64) {
	for _, v := range values {
		*e = binary.AppendUvarint(*e, v)
	}
}

func (e *encoder) bytes(b []byte) {
	e.uints(uint64(len(b)))
	*e = append(*e, b...)
}

func (e *encoder) seal(name string) []byte {
	return binary.BigEndian.AppendUint32(*e, checksum(name, *e))
}

// A decoder takes a value apart. After a failure it has nothing left, and returns zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) require(ok bool) bool {
	if !ok {
		d.rest, d.failed = nil, true
	}
	return ok
}

func (d *decoder) uint() uint64 {
	v, n := binary.Uvarint(d.rest)
	if !d.require(n > 0) {
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) below(limit uint64) uint64 {
	if v := d.uint(); d.require(v < limit) {
		return v
	}
	return 0
}

func (d *decoder) bytes() (b []byte) {
	if n := d.uint(); n > 0 && d.require(n <= uint64(len(d.rest))) {
		b, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return b
}

func (d *decoder) fill(array []byte) {
	b := d.bytes()
	d.require(len(b) == len(array))
	copy(array, b)
}

func (d *decoder) end() error {
	if d.failed || len(d.rest) > 0 {
		return errDamaged
	}
	return nil
}
