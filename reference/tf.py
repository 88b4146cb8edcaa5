"""The part of TensorFlow's namespace that checks use, under the same names.

from distcheck.reference import tf

strategy = tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])
"""

from types import SimpleNamespace as _Namespace

from distcheck.reference import values as _values
from distcheck.reference.context import get_current_name_scope, name_scope
from distcheck.reference.strategies import base as _base
from distcheck.reference.strategies import combining as _combining
from distcheck.reference.strategies import current as _current
from distcheck.reference.strategies import local as _local
from distcheck.reference.strategies import parameter_server as _servers
from distcheck.reference.strategies import tpu as _tpu
from distcheck.reference.tensor import core as _core
from distcheck.reference.tensor import data as _data
from distcheck.reference.tensor import errors, nest
from distcheck.reference.tensor import ops as _ops
from distcheck.reference.tensor.core import (
    IndexedSlices,
    Tensor,
    TensorShape,
    as_dtype,
    convert_to_tensor,
)
from distcheck.reference.tensor.ops import (
    cast,
    concat,
    cond,
    constant,
    function,
    gather,
    gather_nd,
    get_static_value,
    identity,
    matmul,
    maximum,
    one_hot,
    ones,
    reduce_sum,
    reshape,
    shape,
    square,
    stack,
    while_loop,
    zeros,
)
from distcheck.reference.tensor.tape import GradientTape, custom_gradient, gradients, recompute_grad
from distcheck.reference.training import averages as _averages
from distcheck.reference.training import losses as _losses
from distcheck.reference.training import optimizers as _optimizers
from distcheck.reference.training import summary as _summary
from distcheck.reference.variables import collections as _collections
from distcheck.reference.variables import generator as _generator
from distcheck.reference.variables import sharded as _sharded
from distcheck.reference.variables.base import (
    Variable,
    VariableAggregation,
    VariableSynchronization,
    variable_creator_scope,
)

__all__ = [
    "GradientTape",
    "IndexedSlices",
    "Tensor",
    "TensorShape",
    "Variable",
    "VariableAggregation",
    "VariableSynchronization",
    "as_dtype",
    "cast",
    "compat",
    "concat",
    "cond",
    "constant",
    "convert_to_tensor",
    "custom_gradient",
    "data",
    "debugging",
    "distribute",
    "errors",
    "function",
    "gather",
    "gather_nd",
    "get_current_name_scope",
    "get_static_value",
    "gradients",
    "identity",
    "make_ndarray",
    "matmul",
    "maximum",
    "name_scope",
    "nest",
    "nn",
    "one_hot",
    "ones",
    "random",
    "recompute_grad",
    "reduce_sum",
    "reshape",
    "shape",
    "square",
    "stack",
    "summary",
    "train",
    "variable_creator_scope",
    "while_loop",
    "zeros",
]  # fmt: skip

make_ndarray = _core.to_array
debugging = _Namespace(check_numerics=_ops.check_numerics)
data = _Namespace(
    Dataset=_data.Dataset,
    Options=_data.Options,
    TextLineDataset=_data.text_line_dataset,
    experimental=_Namespace(AutoShardPolicy=_data.AutoShardPolicy),
)
random = _Namespace(Generator=_generator.Generator, uniform=_ops.uniform)
summary = _Namespace(
    create_file_writer=_summary.SummaryWriter,
    record_if=_summary.record_if,
    write=_summary.write,
    experimental=_Namespace(get_step=_summary.get_step, set_step=_summary.set_step),
)
train = _Namespace(ExponentialMovingAverage=_averages.ExponentialMovingAverage)
nn = _Namespace(
    embedding_lookup=gather,
    compute_average_loss=_losses.compute_average_loss,
    scale_regularization_loss=_losses.scale_regularization_loss,
)

distribute = _Namespace(
    DistributedValues=_values.DistributedValues,
    # Options tune speed and never change a result, so the reference only holds them.
    InputOptions=_Namespace,
    RunOptions=_Namespace,
    MirroredStrategy=_local.MirroredStrategy,
    OneDeviceStrategy=_local.OneDeviceStrategy,
    ReduceOp=_combining.ReduceOp,
    ReductionToOneDevice=_combining.ReductionToOneDevice,
    ParameterServerStrategy=_servers.ParameterServerStrategy,
    Strategy=_base.Strategy,
    TPUStrategy=_tpu.TPUStrategy,
    coordinator=_Namespace(ClusterCoordinator=_servers.ClusterCoordinator),
    experimental_set_strategy=_current.experimental_set_strategy,
    get_replica_context=_current.get_replica_context,
    get_strategy=_current.get_strategy,
    has_strategy=_current.has_strategy,
    in_cross_replica_context=_current.in_cross_replica_context,
    experimental=_Namespace(
        CentralStorageStrategy=_local.CentralStorageStrategy,
        CommunicationOptions=_Namespace,
        partitioners=_Namespace(
            FixedShardsPartitioner=_sharded.fixed_shards,
            MaxSizePartitioner=_sharded.max_size,
            MinSizePartitioner=_sharded.min_size,
        ),
    ),
)

compat = _Namespace(
    v1=_Namespace(
        GraphKeys=_collections.GraphKeys,
        Variable=_collections.collected_variable,
        get_collection=_collections.get_collection,
        placeholder_with_default=lambda tensor, shape: tensor,  # No shape is ever unknown here.
        reset_default_graph=_collections.reset_default_graph,
        data=_Namespace(make_one_shot_iterator=iter),
        tpu=_Namespace(
            cross_replica_concat=_tpu.cross_replica_concat, cross_replica_sum=_tpu.cross_replica_sum
        ),
        train=_Namespace(
            GradientDescentOptimizer=_optimizers.GradientDescentOptimizer,
            MomentumOptimizer=_optimizers.MomentumOptimizer,
            create_global_step=_collections.create_global_step,
            get_global_step=_collections.get_global_step,
            summary_iterator=_summary.summary_iterator,
        ),
    )
)
