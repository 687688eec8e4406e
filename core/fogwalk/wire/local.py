"""What an application and its agent say to each other. The application numbers its calls."""

from typing import Any

from fogwalk.wire.fields import Call, Count, Cycles, Message, Name, Span, Text, Urgency, decoder


class Submit(Message):
    """The payload is the task's input."""

    id: Count
    service: Name
    cycles: Cycles | None
    urgency: Urgency
    deadline_s: Span | None
    latest: Text | None
    repeatable: bool
    version: Text
    call: Call = b""
    receipt: bool = False
    #: Whose streams it belongs with. Empty means this connection's.
    application: Text = ""
    #: A word for the nodes on its way, which the daemons do not read.
    label: Text = ""
    #: For a call on an object: the node that holds it, which object, and the size of its state.
    home: Text | None = None
    object_id: Text = ""
    state_bits: Count = 0
    #: It only carries an object's state.
    chore: bool = False


class Cancel(Message):
    id: Count


class More(Message):
    """Credit for a generator's items."""

    id: Count
    amount: Count


class Status(Message):
    id: Count


class Again(Message):
    """Supply the input once more, under this key, for another attempt."""

    id: Count
    key: Count


class Output(Message):
    """The payload is one attempt's result, which counts only if `Done` names its number."""

    id: Count
    number: Count


class Item(Message):
    """The payload is a generator's next item."""

    id: Count


class Done(Message):
    """The result is an earlier `Output`, or else the payload."""

    id: Count
    output: Count | None
    receipt: Any


class Failed(Message):
    id: Count
    code: str
    reason: str
    receipt: Any


to_agent = decoder(Submit | Cancel | More | Status)
to_application = decoder(Again | Output | Item | Done | Failed)
