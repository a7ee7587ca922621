#!/usr/bin/python3
"""Records a running process through the daemon, with nothing but D-Bus.

    record.py PID SECONDS OUT.syscap
"""

import os
import shutil
import socket
import sys
import threading

from gi.repository import Gio, GLib


def start_recording(pid: int) -> socket.socket:
    """Returns the socket on which the capture arrives."""
    options = {
        "pidfds": GLib.Variant("ah", [0]),  # an index into the attached descriptors
        "kernel": GLib.Variant("b", False),  # so that org.unspool.record-own is enough
    }
    reply, attached = Gio.bus_get_sync(Gio.BusType.SYSTEM).call_with_unix_fd_list_sync(
        "org.gnome.Sysprof3",
        "/org/unspool/Recorder1",
        "org.unspool.Recorder1",
        "Record",
        GLib.Variant("(a{sv})", [options]),
        GLib.VariantType("(h)"),
        Gio.DBusCallFlags.ALLOW_INTERACTIVE_AUTHORIZATION,
        GLib.MAXINT,  # no timeout: someone may be typing a password
        Gio.UnixFDList.new_from_array([os.pidfd_open(pid)]),
    )
    return socket.socket(fileno=attached.get(reply[0]))


def main(pid: str, seconds: str, path: str) -> None:
    with start_recording(int(pid)) as capture, open(path, "wb") as out:
        stop = threading.Timer(float(seconds), capture.shutdown, [socket.SHUT_WR])
        stop.start()
        try:
            shutil.copyfileobj(capture.makefile("rb"), out)
        finally:
            stop.cancel()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
