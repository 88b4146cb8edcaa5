"""All that `equiv` and its probe say to each other. Each request stands before its answers.

Arrays travel in files, which the messages name. This module must not import NumPy: that starts
threads, and a process can enter a namespace only while it has none.
"""

from __future__ import annotations

from enum import Enum
from typing import Literal

from pydantic import BaseModel

from distcheck.adapters.message import Message
from distcheck.adapters.user_code.spots import Spot

Action = Literal["train", "evaluate", "predict"]
Part = Literal["fit", "data", "batching", "compile", "optimizer", "train_step"]
"""What a program that calls `fit` is made of."""
Scalar = bool | int | float
Setting = Scalar | str | None
Rows = list[list[int]]
"""For each replica, its rows of the global batch."""


class Kind(str, Enum):
    """What a quantity is. Those that are compared come first, each before what follows from it."""

    RATE = "rate"
    GRADIENT = "gradient"
    """As an optimizer's update rule receives it."""
    WEIGHT = "weight"
    OPTIMIZER = "optimizer"
    STATE = "state"
    """Any other variable that has one value for all replicas."""
    LOG = "log"
    BATCH_LOG = "batch log"
    RETURNED = "returned"
    PRIVATE = "private"
    """A variable of which each replica is meant to have its own value, such as an accumulator."""
    PREDICTION = "prediction"

    TAPE = "tape"
    """A gradient as the tape returns it, summed over replicas."""
    TERM = "term"
    """One of the terms that add up to the loss, summed over replicas."""
    ROWS = "rows"
    """A sparse gradient as it came."""
    METRIC = "metric"
    """A variable of a Keras metric, whose result is compared in its place."""
    IGNORED = "ignored"
    """A variable that holds text, or the state of a random generator."""


SHARED = (Kind.WEIGHT, Kind.OPTIMIZER, Kind.STATE)
"""The variables that make up the state, which both sides are given before each step."""
LOGGED = (Kind.LOG, Kind.BATCH_LOG, Kind.RETURNED)
"""What a step only reports."""


def key_of(kind: Kind, variable: str, number: int = 0) -> str:
    """Names a gradient of a variable, or a term of the loss that leads to it."""
    return f"{kind.value} {number} of {variable}"


class Fact(str, Enum):
    """Something that the probe can notice of a program."""

    # In its data.
    RAGGED_INPUT = "ragged input"
    SPARSE_INPUT = "sparse input"
    BOOL_INPUT = "bool input"
    STRING_INPUT = "string input"
    GENERATOR = "generator"
    ONE_BATCH = "one batch"
    """A loop's data comes from no dataset, so only its first batch is known."""
    DATA_FUNCTION = "data function"
    SHARDS = "shards"
    UNSEEDED_SHUFFLE = "unseeded shuffle"
    UNDISTRIBUTED = "undistributed"
    """A loop makes no strategy, and gives a plain dataset's batches to the default one's `run`."""

    # In its step.
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    BATCH_NORM = "batch norm"
    DROPOUT_LAYER = "dropout layer"
    CLIPS = "clips"
    OPTIMIZER_CLIPS = "optimizer clips"
    NADAM = "nadam"
    ACCUMULATION = "accumulation"
    SCALAR_LOSS = "scalar loss"
    WEIGHTED_MEAN = "weighted mean"
    MASK = "mask"
    STOCK_STEP = "stock step"
    LOCAL_DIVISOR = "local divisor"
    """`compute_average_loss` is told one replica's batch size."""
    BUILDS_IN_STEP = "builds in step"
    UNSEEN_VARIABLE = "unseen variable"
    NO_CALL = "no call"
    """Its model has a `train_step` and no `call`."""
    SCHEDULE = "schedule"
    OVERWRITES_WITH_AVERAGE = "overwrites with average"
    MERGES_IN_FUNCTION = "merges in function"
    """A replica has called for the others from inside a `tf.function` of its own."""
    MERGES_IN_BRANCH = "merges in branch"
    """The same, from inside a conditional or a loop of the graph."""
    LEFT_WAITING = "left waiting"
    """A replica had called for the others when the step was given up."""
    TOUCHES_PARTS = "touches parts"
    """The Python around the step may use values of which each replica has its own."""

    APPLIES_FIXES = "applies fixes"
    """It calls `keras_fixes.apply` itself."""

    # What the probe has changed or left out.
    XLA = "xla"
    STEPS_AT_ONCE = "steps at once"
    LOOP_CUT = "loop cut"
    TRAINS_IN_FUNCTION = "trains in function"
    CALLBACKS_LEFT_OUT = "callbacks left out"


class Noticed(BaseModel):
    facts: dict[Fact, Spot] = {}
    factors: list[float] = []
    """The numbers that the program multiplies by the replica count."""
    sums: list[tuple[float, int | None]] = []
    """For each term of the loss that is a sum: its constant factor, and any fixed row count."""
    strategies: list[str] = []
    """The classes of the strategies that it constructs."""
    chance: dict[str, Spot] = {}
    """The sources of randomness that cannot be made the same on both sides, with their places."""
    legacy_keras: bool = False
    """Whether it has asked for Keras 2, after TensorFlow was imported."""
    keras_fixes: list[str] = []
    """Those in force, which the program may have applied itself."""
    keras: str = ""
    """The version of the Keras that its layers are of, which need not be that of `tf.keras`."""
    stages_passed: int = 0
    leftovers: list[str] = []
    """The places at which it computes on its replicas outside the stages that it has passed."""

    def joined(self, other: Noticed) -> Noticed:
        """Adds the facts and the sources of chance that another process has noticed."""
        more = {"facts": other.facts | self.facts, "chance": other.chance | self.chance}
        return self.model_copy(update=more)


class Settings(BaseModel):
    """What the probe must know before any of the user's code is imported."""

    seed: int
    across_versions: bool = False
    """Whether the other side may have another TensorFlow and another Keras."""


class Reply(Message):
    noticed: Noticed = Noticed()


class Clues(BaseModel):
    """What is known of the root of an exception on the replicas."""

    raised_at: Spot = Spot()
    """The expression that raised, unless that was deep inside Keras."""
    last_line: Spot = Spot()
    """The user's last expression on the way there."""
    outside_scope: Spot = Spot()
    """What takes part in the step, and was not made in the strategy's scope."""
    stateful: Spot = Spot()
    """The stateful layer in which it was raised."""
    sizes: list[tuple[int, Spot]] = []
    """The first dimensions of the failing op that were given as numbers, and where."""
    indexes_batch: bool = False
    """Whether that op takes the batch apart along its first axis."""


class Failed(Reply):
    """May answer any request."""

    text: str
    refused: bool = False
    """Whether the program cannot be checked, which is no failure of its own."""
    is_ours: bool = False
    """Whether it is refused because distcheck's own code has raised."""
    exited: bool = False
    at_first_batch: bool = False
    """Whether Keras raised it while looking at the first batch."""
    clues: Clues = Clues()


class Site(BaseModel):
    """Where a loop takes its first step: at the `visit`th time that it comes to `line`."""

    file: str
    line: int
    visit: int
    last_line: int | None = None
    """If the step is some statements, and no single call: where its first update is."""


class Load(Message):
    """Runs the program up to a stage: a `fit`, or a training loop."""

    file: str
    name: str = ""
    pickled: str = ""
    arguments: list[str] = []
    stage: int = 1
    baseline: bool = True
    replicas: int = 1
    """The subject's, on either side."""
    processes: int = 1
    enclose: bool = False
    """Whether a whole script runs in the strategy's scope."""
    eager: bool = False
    """Whether a step function is run without tf.function."""
    synchronise: bool = False
    """Whether batch normalisation is synchronised, so that it hides no other difference."""
    per_replica: list[int] = []
    """The batch sizes that the program multiplies by the replica count."""
    site: Site | None = None
    """Where the baseline found the loop."""
    port: bool = False
    """Whether that loop has no `strategy.run`, and is to be given one."""
    own_fixes: bool = True
    """Whether the program's own call of `keras_fixes.apply` has any effect."""
    with_callbacks: bool = True
    """Whether the program's own callbacks take part."""


class Stage(Reply):
    place: str
    actions: list[Action] = ["train"]
    in_scope: bool = True
    """Whether its model was built under the strategy."""
    piped: bool = False
    """Whether its data is a function of an `InputContext`, which batches for each replica."""
    is_last: bool = False
    """Whether it is certain that no other stage follows."""
    site: Site | None = None
    ported: bool = False
    trains: bool = True
    """If not, it changes other variables between training steps, such as a moving average."""
    may_be_eager: bool = False
    """Whether it is left to the probe to trace the step or not."""
    state_is_model: bool = False
    """Whether every variable that is synchronised on write is known to be part of the model."""
    epochs: int = 1
    callbacks: list[str] = []
    held_back: list[str] = []
    """The callbacks that only save, log or stop."""
    parts: dict[Part, Spot] = {}


class Ended(Reply):
    """The program has no such stage."""

    place: str


class ReadData(Message):
    """Reads up to `limit` batches, and saves some in files that start with `prefix`."""

    prefix: str
    first: int
    limit: int
    seconds: float | None
    digests: bool


class Survey(BaseModel):
    """One process's pass over a stream of batches."""

    sizes: list[list[int]] = []
    """For each batch, each replica's row count."""
    kept: dict[int, list[list[int]]] = {}
    """For each batch that was saved, and each of its leaves, each replica's row count."""
    ended: bool = True
    has_no_last: bool = False
    """Whether it never ends, or the program never reads to its end."""
    digests: list[int] = []
    """A number for each row, which equal rows share."""


class Surveys(Reply):
    streams: dict[str, Survey]


class Dealt(BaseModel):
    """A saved batch, and who is to get which of its rows."""

    stream: str
    files: list[str]
    deals: list[Rows]
    """One for each leaf."""


class WarmUp(Message):
    """Takes a step to build everything, and saves the state from before it."""

    batch: Dealt
    out: str


class Rehearse(Message):
    """Traces `evaluate` and `predict` early. A plain `Reply` answers, even if they raise."""

    batch: Dealt


class Variable(BaseModel):
    label: str
    name: str
    kind: Kind
    dtype: str = "float32"
    on_read: bool = False
    aggregation: str = "NONE"
    optimizer: int | None = None
    """The number of the one that updates it."""

    @property
    def is_exact(self) -> bool:
        return "float" not in self.dtype and "complex" not in self.dtype

    @property
    def is_rate(self) -> bool:
        return self.name in ("learning_rate", "current_learning_rate")

    @property
    def is_loss_scale(self) -> bool:
        return self.name in ("dynamic_scale", "current_loss_scale")


class WarmedUp(Reply):
    variables: dict[str, Variable]
    """By a key that is the same on both sides."""
    schedules: list[list[float]] = []
    """The rates that each learning-rate schedule gives at some fixed steps."""


class Layout(BaseModel):
    """How the elements of a random draw belong to rows."""

    manner: Literal["shared", "rows", "tiles", "alike"]
    """`shared`: to no row. `rows`: each row's lie together along an axis. `tiles`: the whole batch
    comes several times along it. `alike`: it is not known, so all get the same along the axes."""
    axes: list[int] = [0]


class TakeStep(Message):
    """Takes one step from `state`, and saves all that can be seen of it."""

    action: Action
    batch: Dealt
    state: str
    own: dict[str, Scalar]
    """The variables in which this side keeps its own values, such as its learning rate."""
    step: int
    given: str | None
    """The other side's gradients, to update with."""
    taping: bool
    layouts: dict[str, Layout]
    out: str
    only: list[str] | None = None
    """The quantities to save, if not all."""
    as_written: bool = False
    """Whether to take it eagerly, with batch normalisation as the program has it."""
    recording: bool = False
    """Whether to take it eagerly, and to save its ops' tensors in place of its quantities."""


class Quantity(BaseModel):
    kind: Kind
    label: str
    variable: str = ""
    """The key of the variable that it belongs to."""
    logged_as: str = ""
    forced: bool = False
    """Whether the variable was updated with the other side's gradient."""
    made_of: list[str] = []
    """For a logged value, the names of the ops' writes or results that it is read from."""
    spot: Spot = Spot()
    """What made its metric or optimizer, or last set a rate."""


class Whole(str, Enum):
    """The kinds of op that stand for many of TensorFlow's."""

    GRADIENT = "Gradient"
    ALL_REDUCE = "AllReduce"
    GATHER = "GatherReplicas"
    REDUCE = "ReduceReplicas"
    WRITE = "Write"
    APPLY = "Apply"
    RESULT = "Result"


OUTSIDE = -1
"""In place of a replica's number, for what runs outside `strategy.run`."""


class Op(BaseModel):
    kind: str
    key: str
    """The same on all replicas and on both sides."""
    replica: int
    """Within its process."""
    spot: Spot
    call: int
    """The same for all ops that one call of the user's has led to."""
    inputs: list[int]
    outputs: list[int]
    """Tensors have numbers, under which their profiles are saved."""
    names: list[str]
    """The variables that it reads or writes, or the names of results."""


class Draw(BaseModel):
    place: Spot
    layout: Layout
    """The one that was used."""
    shapes: list[list[int]]
    """For each replica of this process that drew."""
    digests: list[int]
    """Of what each would have drawn without the probe."""
    repeated: bool
    """Whether one replica made it several times, as in a loop."""


class Stepped(Reply):
    quantities: dict[str, Quantity]
    draws: dict[str, Draw] = {}
    ops: list[Op] = []
    is_complete: bool = True
    """A recorded step may raise, if it runs only as a graph."""


class Inspect(Message):
    """Describes the program's pieces. With a step, takes it eagerly and saves what each gives."""

    step: TakeStep | None = None


class Piece(BaseModel):
    """A layer, loss, metric, optimizer or schedule."""

    sort: str
    spot: Spot
    settings: dict[str, Setting]
    """From `get_config`. Those of a part, such as a regulariser, have its name and a dot first."""
    variables: list[str] = []
    """The keys of those that it holds itself."""
    has_flat_labels: bool = False
    """Whether it is a loss whose labels have another rank than its predictions."""


class Inspected(Reply):
    pieces: dict[str, Piece]
    """By a key that is the same on both sides."""


class RunCallbacks(Message):
    """Lets the callbacks act as `fit` would before a step, and saves the variables they change."""

    state: str
    own: dict[str, Scalar]
    epoch: int
    step: int
    out: str


class CallbacksRan(Reply):
    raised: dict[str, str]
    """The error of each callback that raised. It takes no further part."""
    set_at: dict[str, Spot] = {}
    """Where each variable was last assigned to."""
