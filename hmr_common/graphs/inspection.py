"""What a base may contain. Every base passes here before it runs, a party's own included."""

from collections.abc import Iterator

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from hmr_common import limits
from hmr_common.errors import Refused, listing
from hmr_common.graphs.building import IR_VERSION, ML, ML_OPSET, OPSET
from hmr_common.rows import TEXTS

# Arithmetic only. Left out: Loop (unbounded), random numbers, and whatever loads code or decodes files.
_STANDARD = """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Ceil Celu Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace Div Dropout Einsum Elu Equal Erf Exp Expand Flatten
    Floor GRU Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
    HardSigmoid HardSwish Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less
    LessOrEqual Log LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mish Mod Mul Neg Not OneHot Or PRelu Pad
    Pow Range Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize Round Scan ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Size Slice
    Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose Trilu Unsqueeze Where
"""
_CLASSICAL = """
    ArrayFeatureExtractor Binarizer FeatureVectorizer Imputer LabelEncoder LinearClassifier LinearRegressor
    Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler TreeEnsembleClassifier TreeEnsembleRegressor
"""
OPERATORS = {("", name) for name in _STANDARD.split()} | {(ML, name) for name in _CLASSICAL.split()}


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph and every graph inside it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs(inner)


def tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for inner in graphs(graph):
        attributes = [attribute for node in inner.node for attribute in node.attribute]
        sparse = [*inner.sparse_initializer, *(s for a in attributes for s in a.sparse_tensors)]
        sparse += [a.sparse_tensor for a in attributes if a.HasField("sparse_tensor")]
        yield from inner.initializer
        yield from (tensor for a in attributes for tensor in ([a.t] if a.HasField("t") else a.tensors))
        yield from (tensor for pair in sparse for tensor in (pair.values, pair.indices))


def parse(content: bytes, what: str) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError:
        raise Refused(f"{what} is not an ONNX file") from None


def check_arithmetic(model: onnx.ModelProto, allowed: set[tuple[str, str]], what: str) -> None:
    """Refuse a graph that could do anything but arithmetic on its inputs."""
    if model.functions or model.training_info:
        raise Refused(f"{what} defines functions of its own")
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    if len(nodes) > limits.GRAPH_NODES:
        raise Refused(f"{what} has over {limits.GRAPH_NODES:,} nodes")
    if barred := {node.op_type for node in nodes if (node.domain, node.op_type) not in allowed}:
        raise Refused(f"{what} uses operators that are not allowed: {listing(sorted(barred))}")
    if any(t.external_data or t.data_location == onnx.TensorProto.EXTERNAL for t in tensors(model.graph)):
        raise Refused(f"{what} refers to external files")


def inspect_base(content: bytes) -> onnx.ModelProto:
    model = parse(content, "the model")
    opsets = {(opset.domain, opset.version) for opset in model.opset_import}
    if model.ir_version != IR_VERSION or not opsets <= {("", OPSET), (ML, ML_OPSET)}:
        raise Refused(f"a model must be ONNX with IR version {IR_VERSION} and operator set {OPSET}")
    check_arithmetic(model, OPERATORS, "the model")
    return model


def texts_compared(graph: onnx.GraphProto, width: int) -> Iterator[tuple[set[int], set[str]]]:
    """For each node that holds text: the columns that reach it, and that text."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    reads = {TEXTS: set(range(width))}
    whole = {TEXTS}  # names for the input itself
    for node in graph.node:
        places = {place for name in node.input for place in reads.get(name, ())}
        given = [constants[name] for name in node.input if name in constants]
        if node.input and node.input[0] in whole:
            if node.op_type == "Identity":
                whole.update(node.output)
            elif node.op_type == "Gather" and given and given[0].data_type == onnx.TensorProto.INT64:
                places &= set(numpy_helper.to_array(given[0]).ravel().tolist())
        reads |= dict.fromkeys(node.output, places)
        held = [*(attribute.strings for attribute in node.attribute), *(tensor.string_data for tensor in given)]
        if spellings := {text.decode(errors="replace") for texts in held for text in texts}:
            yield places, spellings
