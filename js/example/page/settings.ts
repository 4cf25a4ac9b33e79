// Which topic to join, and through whom: ?topic=NAME&peer=MULTIADDR
import { peerIdFromString } from '@libp2p/peer-id'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'

import { causeOf } from './words.ts'

export interface Settings {
  topic: string
  peers: Multiaddr[]
}

/** If the URL names no peer, those of peers.txt beside the page are used. */
export async function readSettings(url: URL): Promise<Settings> {
  let addresses = split(url.searchParams.getAll('peer').join(','))
  if (addresses.length === 0) {
    const response = await fetch(new URL('peers.txt', url), { cache: 'no-store' })
    if (response.ok) addresses = split(await response.text())
  }
  if (addresses.length === 0) throw new Error("There is no member to join through. Add ?peer=MULTIADDR to the page's address.")
  const topic = url.searchParams.get('topic')?.trim() ?? ''
  return { topic: topic === '' ? 'lobby' : topic, peers: addresses.map(parsePeer) }
}

function split(list: string): string[] {
  return list.split(/[\s,]+/).filter((item) => item !== '')
}

function parsePeer(text: string): Multiaddr {
  try {
    const address = multiaddr(text)
    const parts = address.getComponents()
    const last = parts.at(-1)
    if (last?.name !== 'p2p') throw new Error('it must end in /p2p/ID')
    if (!isPeerId(last.value ?? '')) throw new Error('what follows /p2p/ is no peer ID')
    if (!parts.some(({ name }) => name === 'ws' || name === 'wss')) throw new Error('a browser needs one with /ws or /wss')
    return address
  } catch (error) {
    throw new Error(`Cannot use the address "${text}": ${causeOf(error)}`, { cause: error })
  }
}

function isPeerId(text: string): boolean {
  try {
    peerIdFromString(text)
    return true
  } catch {
    return false
  }
}
