// Builds and runs the gossip command.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'

/** Builds the command into folder, and returns its path. With go run, a signal would not reach it. */
export async function buildCommand(folder: string, signal?: AbortSignal): Promise<string> {
  const program = join(folder, process.platform === 'win32' ? 'gossip.exe' : 'gossip')
  const go = spawn('go', ['build', '-buildvcs=false', '-o', program, './cmd/gossip'], {
    cwd: join(import.meta.dirname, '../..'),
    env: { ...process.env, GOTMPDIR: folder }, // an interrupted build leaves its work behind
    stdio: ['ignore', 'inherit', 'inherit'],
    signal,
  })
  try {
    await once(go, 'close')
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error
    throw new Error('the member needs Go, and there is no go command on PATH; see https://go.dev/doc/install', { cause: error })
  }
  if (go.exitCode !== 0) throw new Error('go build failed')
  return program
}

/** A running gossip command. */
export class Member {
  readonly process: ChildProcessWithoutNullStreams
  /** The first address that it listens on. */
  readonly address: Promise<string>
  /** Its exit status, or the signal that ended it. */
  readonly ended: Promise<number | string>

  /** log gets each line of its stderr after the address. */
  constructor(program: string, args: string[], log: (line: string) => void) {
    this.process = spawn(program, args)
    this.ended = once(this.process, 'close').then(() => this.process.exitCode ?? String(this.process.signalCode))
    this.address = new Promise((resolve, reject) => {
      let listening = false
      let said = ''
      createInterface(this.process.stderr).on('line', (line) => {
        if (listening) {
          log(line)
        } else if (line.startsWith('listening on ')) {
          listening = true
          resolve(line.slice('listening on '.length))
        } else {
          said += `\n${line}`
        }
      })
      this.ended.then((status) => { reject(new Error(`the member ended (${status}) before it listened${said}`)) }, reject)
    })
  }

  async stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<void> {
    this.process.kill(signal)
    await this.ended
  }
}
