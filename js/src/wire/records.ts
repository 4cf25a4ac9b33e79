import type { PeerId } from '@libp2p/interface'
import { peerIdFromPublicKey } from '@libp2p/peer-id'
import { PeerRecord, RecordEnvelope } from '@libp2p/peer-record'
import type { Multiaddr } from '@multiformats/multiaddr'
import { sameBytes } from './bytes.ts'

const maxRecordBytes = 4 << 10

/** A peer, and addresses that end in its ID. */
export interface Addressee {
  readonly peer: PeerId
  addresses: Multiaddr[]
}

export interface Record extends Addressee {
  /** Higher in a later record of the peer. */
  seq: bigint
}

/** Returns nothing unless the peer that the record describes has signed it. */
export async function openRecord(bytes: Uint8Array): Promise<Record | undefined> {
  if (bytes.length === 0 || bytes.length > maxRecordBytes) {
    return undefined
  }
  try {
    const { payload, payloadType, publicKey } = await RecordEnvelope.openAndCertify(bytes, PeerRecord.DOMAIN)
    const { peerId: peer, multiaddrs, seqNumber: seq } = PeerRecord.createFromProtobuf(payload)
    if (!sameBytes(payloadType.subarray(), PeerRecord.CODEC) || !peer.equals(peerIdFromPublicKey(publicKey))) {
      return undefined
    }
    const id = peer.toString()
    return { peer, seq, addresses: multiaddrs.map((address) => (idIn(address) === id ? address : address.encapsulate(`/p2p/${id}`))) }
  } catch {
    return undefined
  }
}

/** Returns the peer ID that an address ends in. */
export function idIn(address: Multiaddr): string | undefined {
  const last = address.getComponents().at(-1)
  return last?.name === 'p2p' ? last.value : undefined
}
