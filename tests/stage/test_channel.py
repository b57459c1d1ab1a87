import json
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

from nearproof.sandbox.guest.channel import Channel, Message, ProtocolError


@pytest.fixture
def ends():
    near, far = socket.socketpair()
    with near, far:
        yield near, far


def frame(header):
    text = json.dumps(header).encode()
    return len(text).to_bytes(4) + text


def test_arrays_of_any_layout_arrive_equal(ends):
    grid = np.arange(12, dtype=np.float16).reshape(3, 4)
    sent = {"columns": grid.T, "none": np.empty((0, 4), np.int64), "one": np.array(7)}
    Channel(ends[0]).send(Message("hello", {"n": [1, None]}, sent))
    message = Channel(ends[1]).receive()
    assert (message.kind, message.fields) == ("hello", {"n": [1, None]})
    for name, array in sent.items():
        np.testing.assert_array_equal(message.arrays[name], array, strict=True)


def test_a_message_larger_than_the_sockets_buffer_arrives_whole_and_in_order(ends):
    sender, receiver = map(Channel, ends)
    large = np.arange(1_000_000)
    messages = Message("first", {}, {"a": large}), Message("second")
    threading.Thread(target=lambda: [*map(sender.send, messages)]).start()
    np.testing.assert_array_equal(receiver.receive().arrays["a"], large)
    assert receiver.receive().kind == "second"


@pytest.mark.parametrize(
    "call", [Channel.receive, lambda end: end.send(Message("", {}, {"a": np.arange(1_000_000)}))]
)
def test_shutting_its_own_socket_wakes_a_call_that_waits(ends, call):
    threading.Timer(0.02, ends[0].shutdown, [socket.SHUT_RDWR]).start()
    with pytest.raises(EOFError):
        call(Channel(ends[0]))


@pytest.mark.parametrize(
    "data",
    [
        b"a stray print\n",
        frame("text"),
        frame(["found", {}, {"ids": ["|O", [1]]}]),
        frame(["found", {}, {"ids": ["<i8", [10**6, 10**6]]}]),
        frame(["found", {}, {"ids": ["<i8", [-1]]}]),
    ],
)
def test_what_is_not_a_plain_small_message_is_refused(ends, data):
    ends[0].sendall(data)
    ends[0].close()
    with pytest.raises(ProtocolError):
        Channel(ends[1], max_array_bytes=1000).receive()


def test_an_end_that_closes_in_mid_message_is_noticed(ends):
    ends[0].sendall(frame(["found", {}, {"ids": ["<i8", [2]]}]) + b"1234")
    ends[0].close()
    with pytest.raises(EOFError):
        Channel(ends[1]).receive()


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("nearproof.sandbox.guest.supervisor", {"numpy"}),
        ("nearproof.neighbours.guest.searcher", {"pydantic", "h5py", "docker", "yaml", "rich"}),
        ("nearproof.cli.run", {"numpy", "pydantic", "docker", "rich"}),
    ],
)
def test_lean_modules_stay_lean(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
