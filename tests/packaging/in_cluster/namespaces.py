"""Network namespaces that have only loopback, and TCP relays between them."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import threading

from makeway.sandbox.processes import LOOPBACK

_CLONE_NEWNET = 0x40000000
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _SIOCSIFADDR, _IFF_UP = 0x8913, 0x8914, 0x8916, 1
_OWN = "/proc/thread-self/ns/net"


def has_only_loopback():
    """Some kernels put their tunnel devices, down and with no address, in every namespace."""
    with socket.socket() as probe:
        requests = (struct.pack("16s24x", name.encode()) for _, name in socket.if_nameindex())
        flags = [
            struct.unpack("16sH22x", fcntl.ioctl(probe, _SIOCGIFFLAGS, each)) for each in requests
        ]
    return {name.rstrip(b"\0") for name, flag in flags if flag & _IFF_UP} <= {b"lo"}


def start_loopback():
    _configure(_SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def add_loopback_address(address):
    alias = f"lo:{socket.inet_aton(address).hex()}".encode()
    _configure(
        _SIOCSIFADDR, struct.pack("16sH2x4s16x", alias, socket.AF_INET, socket.inet_aton(address))
    )


def _configure(operation, request):
    with socket.socket() as handle:
        fcntl.ioctl(handle, operation, request)


def _libc(function, *arguments):
    """Python has os.setns and os.unshare only from 3.12."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def _returning():
    """Puts this thread back into its present namespace afterwards."""
    with open(_OWN) as own:
        try:
            yield
        finally:
            _libc("setns", own.fileno(), _CLONE_NEWNET)


class PodNetwork:
    """A namespace for one pod, so that every replica can listen on the same ports."""

    def __init__(self):
        with _returning():
            _libc("unshare", _CLONE_NEWNET)
            start_loopback()
            self._handle = os.open(_OWN, os.O_RDONLY)

    @contextlib.contextmanager
    def entered(self):
        """The sockets and processes that this thread makes meanwhile stay in the namespace."""
        with _returning():
            _libc("setns", self._handle, _CLONE_NEWNET)
            yield

    def connect(self, port):
        with self.entered():
            return socket.create_connection((LOOPBACK, port))


def relay(listener, connect):
    """Join each caller to the socket from `connect()`, which may be in another namespace."""

    def serve():
        while True:
            caller, _ = listener.accept()
            try:
                callee = connect()
            except OSError:
                caller.close()
                continue
            _in_background(_copy, caller, callee)
            _in_background(_copy, callee, caller)

    _in_background(serve)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
    source.close()


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
