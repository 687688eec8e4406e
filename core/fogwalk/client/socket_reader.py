"""The blocking client's connection, and who reads it.

A thread that waits for a result reads the socket itself, so a blocking call crosses no thread. The
connection's own thread reads only while no one else does. Whoever reads or writes holds the lock.
"""

import contextlib
import select
import selectors
import socket
import threading

from fogwalk.client.table import Table, connect
from fogwalk.errors import ProtocolError
from fogwalk.flow.payload import Buffer
from fogwalk.wire import frames


class Connection:
    def __init__(self, path: str | None, changed: threading.Condition) -> None:
        self._socket = connect(path)
        self.table = Table(self._write)
        #: Whether a caller's thread is the reader now.
        self.taken = False
        self._changed = changed
        self._reader = frames.Reader(self.table.channel.receive)
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._poll = select.poll()
        for each in (self._socket, self._bell):
            self._poll.register(each, select.POLLIN)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        threading.Thread(target=self._serve, name="fogwalk client", daemon=True).start()

    def take(self) -> None:
        """From now on the connection's own thread is not woken."""
        self.taken = True
        self._selector.unregister(self._socket)

    def give_back(self) -> None:
        self.taken = False
        with contextlib.suppress(KeyError):  # Ctrl-C may have cut `take` short.
            self._selector.register(self._socket, selectors.EVENT_READ)
        self._changed.notify_all()

    def await_data(self, timeout_s: float | None) -> None:
        """For the thread that has taken it, without the lock."""
        for descriptor, _ in self._poll.poll(timeout_s and 1000 * timeout_s):
            if descriptor == self._bell.fileno():
                self._bell.recv(4096)

    def ring(self) -> None:
        """End `await_data`, as what its thread waits for may have come about in another."""
        if self.taken:
            with contextlib.suppress(BlockingIOError):
                self._ringer.send(b"!")

    def read(self) -> None:
        try:
            count = self._socket.recv_into(self._reader.buffer(), 0, socket.MSG_DONTWAIT)
            self._reader.filled(count) if count else self.close()
        except BlockingIOError:
            return
        except (OSError, ProtocolError) as error:
            self.close(error if isinstance(error, ProtocolError) else None)
        except BaseException:
            self.close()  # Half a frame has been taken in, so nothing more can follow it.
            raise
        self._changed.notify_all()

    def close(self, error: ProtocolError | None = None) -> None:
        self.hang_up()
        self.table.end(error)
        self._changed.notify_all()

    def hang_up(self) -> None:
        """Needs no lock, so it also frees a thread that is stuck writing to a frozen agent."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        """Close this process's descriptors. After a fork, the parent's connection goes on."""
        for each in (self._selector, self._socket, self._bell, self._ringer):
            each.close()

    def _write(self, header: bytes, body: Buffer) -> None:
        """The agent always reads, so this does not block for long."""
        head = frames.head(header, body)
        try:
            sent = self._socket.sendmsg((head, body))
            if sent < len(head) + len(body):
                self._socket.sendall(head[sent:])
                self._socket.sendall(memoryview(body)[max(0, sent - len(head)) :])
        except BaseException as error:
            self.hang_up()
            if not isinstance(error, OSError):
                raise

    def _serve(self) -> None:
        while True:
            self._selector.select()
            with self._changed:
                if self.taken:
                    continue
                try:
                    self.read()
                finally:
                    if self.table.over:
                        self.release()
                if self.table.over:
                    return
