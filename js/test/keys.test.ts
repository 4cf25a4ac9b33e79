import assert from 'node:assert/strict'
import { createHash, generateKeyPairSync, sign } from 'node:crypto'
import { test } from 'node:test'
import * as varint from 'uint8-varint'
import { concat, utf8 } from '../src/wire/bytes.ts'
import { checkSignature } from '../src/wire/keys.ts'

// Go takes all four curves, so a relay that passes on the first is not at fault.
for (const [namedCurve, good, bad] of [
  ['P-224', 'unreadable', 'unreadable'],
  ['P-256', 'signed', 'forged'],
  ['P-384', 'signed', 'forged'],
  ['P-521', 'signed', 'forged'],
] as const) {
  await test(`a good ECDSA signature on ${namedCurve} is ${good}`, async () => {
    const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve })
    const der = publicKey.export({ format: 'der', type: 'spki' })
    const key = concat(Uint8Array.of(0x08, 3, 0x12), varint.encode(der.length), der)
    const publisher = concat(Uint8Array.of(0x12, 32), createHash('sha256').update(key).digest())
    const signature = sign('sha256', utf8('signed'), privateKey)
    assert.equal(await checkSignature(publisher, key, utf8('signed'), signature), good)
    assert.equal(await checkSignature(publisher, key, utf8('changed'), signature), bad)
    assert.equal(await checkSignature(publisher.with(2, ~(publisher[2] ?? 0)), key, utf8('signed'), signature), 'unreadable')
  })
}
