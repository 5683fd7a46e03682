# Written by `python -m tools`.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="assignment, override"
from typing import Any, Literal, TypeAlias
from numpy.typing import NDArray
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.conversion import VarState
Scalar: TypeAlias = Literal["Scalar"]
Llvm: TypeAlias = Literal["Llvm"] | Scalar
LlvmAd: TypeAlias = Literal["LlvmAd"] | Llvm
Cuda: TypeAlias = Literal["Cuda"] | Scalar
CudaAd: TypeAlias = Literal["CudaAd"] | Cuda
Flat: TypeAlias = Literal["Flat"]
Array0: TypeAlias = Literal["Array0"] | Array1
Array1: TypeAlias = Literal["Array1"] | Flat
Array2: TypeAlias = Literal["Array2"] | Array1
Array3: TypeAlias = Literal["Array3"] | Array1
Array4: TypeAlias = Literal["Array4"] | Array1
ArrayX: TypeAlias = Literal["ArrayX"] | Array0 | Array2 | Array3 | Array4
Array22: TypeAlias = Literal["Array22"] | Array2
Array33: TypeAlias = Literal["Array33"] | Array3
Array44: TypeAlias = Literal["Array44"] | Array41
Array34: TypeAlias = Literal["Array34"] | Array3
Array41: TypeAlias = Literal["Array41"] | Array4
Array43: TypeAlias = Literal["Array43"] | Array41
Array334: TypeAlias = Literal["Array334"] | Array33
Array441: TypeAlias = Literal["Array441"] | Array44
Array443: TypeAlias = Literal["Array443"] | Array441
Array444: TypeAlias = Literal["Array444"] | Array441
Complex2: TypeAlias = Literal["Complex2"] | Array2
Quaternion4: TypeAlias = Literal["Quaternion4"] | Array4
Matrix2: TypeAlias = Literal["Matrix2"] | Flat
Matrix3: TypeAlias = Literal["Matrix3"] | Flat
Matrix4: TypeAlias = Literal["Matrix4"] | Flat
Matrix34: TypeAlias = Literal["Matrix34"] | Matrix3
Matrix41: TypeAlias = Literal["Matrix41"] | Matrix4
Matrix43: TypeAlias = Literal["Matrix43"] | Matrix41
Matrix44: TypeAlias = Literal["Matrix44"] | Matrix41
TensorX: TypeAlias = Literal["TensorX"] | Flat
Bool: TypeAlias = Literal["Bool"]
Int8: TypeAlias = Literal["Int8"] | Bool
Uint8: TypeAlias = Literal["Uint8"] | Bool
Int16: TypeAlias = Literal["Int16"] | Int8 | Uint8
Uint16: TypeAlias = Literal["Uint16"] | Int16
Int32: TypeAlias = Literal["Int32"] | Uint16
Uint32: TypeAlias = Literal["Uint32"] | Int32
Int64: TypeAlias = Literal["Int64"] | Uint32
Uint64: TypeAlias = Literal["Uint64"] | Int64
Float16: TypeAlias = Literal["Float16"] | Uint64
Bfloat16: TypeAlias = Literal["Bfloat16"] | Uint64
Float32: TypeAlias = Literal["Float32"] | Float16 | Bfloat16
Float64: TypeAlias = Literal["Float64"] | Float32
Float8E4M3Fn: TypeAlias = Literal["Float8E4M3Fn"]
Float8E5M2: TypeAlias = Literal["Float8E5M2"]
Float8E4M3Fnuz: TypeAlias = Literal["Float8E4M3Fnuz"]
Float8E5M2Fnuz: TypeAlias = Literal["Float8E5M2Fnuz"]
Complex32: TypeAlias = Literal["Complex32"] | Float16
Complex64: TypeAlias = Literal["Complex64"] | Float32 | Complex32
Complex128: TypeAlias = Literal["Complex128"] | Float64 | Complex64
class ArrayMembers(ArrayBase):
    grad: Any; """The gradient, as `grad` and `set_grad` see it."""
    imag: Any; """The imaginary part."""
    index_ad: int; """As `index` if gradients are tracked, and otherwise 0."""
    def item(self) -> Any: """The only element, as a Python number."""
    def jax(self) -> Any: """A copy as a JAX array, with the shape of `numpy()` and no gradient."""
    def memview(self) -> Any: """A copy of the elements, for the buffer protocol."""
    ndim: int; """The number of axes."""
    real: Any; """The real part."""
    state: VarState; """Whether the values are literal, pending, stored or symbolic."""
    def to_numpy(self) -> NDArray[Any]: """The same as `numpy()`."""
    def tolist(self) -> Any: """The elements, as nested lists of Python numbers."""
    def torch(self) -> Any: """A copy as a PyTorch tensor on the same device, with the shape of `numpy()` and no gradient."""
    def __array__(self, dtype: Any = ..., copy: bool | None = ...) -> NDArray[Any]: ...
    def __bool__(self) -> bool: ...
    def __complex__(self) -> complex: ...
    def __float__(self) -> float: ...
    def __int__(self) -> int: ...
    def __dlpack__(self, *, stream: Any = ..., max_version: tuple[int, int] | None = ..., dl_device: tuple[int, int] | None = ..., copy: bool | None = ...) -> Any: ...
class FlatMembers:
    array: Any; """The array itself."""
    index: int; """A number that two arrays share exactly if they hold the same node; 0 for an empty array."""
    label: str | None; """The name by which `whos` and graphs show this array."""
    def numpy(self) -> NDArray[Any]: """A copy of the elements."""
    shape: tuple[int, ...]; """The length of each axis."""
class NestedMembers:
    _components: Any
    w = ww = www = wwww = wwwx = wwwy = wwwz = wwx = wwxw = wwxx = wwxy = wwxz = wwy = wwyw = wwyx = wwyy = wwyz = wwz = wwzw = wwzx = wwzy = wwzz = wx = _components
    wxw = wxww = wxwx = wxwy = wxwz = wxx = wxxw = wxxx = wxxy = wxxz = wxy = wxyw = wxyx = wxyy = wxyz = wxz = wxzw = wxzx = wxzy = wxzz = wy = wyw = _components
    wyww = wywx = wywy = wywz = wyx = wyxw = wyxx = wyxy = wyxz = wyy = wyyw = wyyx = wyyy = wyyz = wyz = wyzw = wyzx = wyzy = wyzz = wz = wzw = wzww = _components
    wzwx = wzwy = wzwz = wzx = wzxw = wzxx = wzxy = wzxz = wzy = wzyw = wzyx = wzyy = wzyz = wzz = wzzw = wzzx = wzzy = wzzz = x = xw = xww = xwww = xwwx = _components
    xwwy = xwwz = xwx = xwxw = xwxx = xwxy = xwxz = xwy = xwyw = xwyx = xwyy = xwyz = xwz = xwzw = xwzx = xwzy = xwzz = xx = xxw = xxww = xxwx = xxwy = _components
    xxwz = xxx = xxxw = xxxx = xxxy = xxxz = xxy = xxyw = xxyx = xxyy = xxyz = xxz = xxzw = xxzx = xxzy = xxzz = xy = xyw = xyww = xywx = xywy = xywz = _components
    xyx = xyxw = xyxx = xyxy = xyxz = xyy = xyyw = xyyx = xyyy = xyyz = xyz = xyzw = xyzx = xyzy = xyzz = xz = xzw = xzww = xzwx = xzwy = xzwz = xzx = _components
    xzxw = xzxx = xzxy = xzxz = xzy = xzyw = xzyx = xzyy = xzyz = xzz = xzzw = xzzx = xzzy = xzzz = y = yw = yww = ywww = ywwx = ywwy = ywwz = ywx = ywxw = _components
    ywxx = ywxy = ywxz = ywy = ywyw = ywyx = ywyy = ywyz = ywz = ywzw = ywzx = ywzy = ywzz = yx = yxw = yxww = yxwx = yxwy = yxwz = yxx = yxxw = yxxx = _components
    yxxy = yxxz = yxy = yxyw = yxyx = yxyy = yxyz = yxz = yxzw = yxzx = yxzy = yxzz = yy = yyw = yyww = yywx = yywy = yywz = yyx = yyxw = yyxx = yyxy = _components
    yyxz = yyy = yyyw = yyyx = yyyy = yyyz = yyz = yyzw = yyzx = yyzy = yyzz = yz = yzw = yzww = yzwx = yzwy = yzwz = yzx = yzxw = yzxx = yzxy = yzxz = _components
    yzy = yzyw = yzyx = yzyy = yzyz = yzz = yzzw = yzzx = yzzy = yzzz = z = zw = zww = zwww = zwwx = zwwy = zwwz = zwx = zwxw = zwxx = zwxy = zwxz = zwy = _components
    zwyw = zwyx = zwyy = zwyz = zwz = zwzw = zwzx = zwzy = zwzz = zx = zxw = zxww = zxwx = zxwy = zxwz = zxx = zxxw = zxxx = zxxy = zxxz = zxy = zxyw = _components
    zxyx = zxyy = zxyz = zxz = zxzw = zxzx = zxzy = zxzz = zy = zyw = zyww = zywx = zywy = zywz = zyx = zyxw = zyxx = zyxy = zyxz = zyy = zyyw = zyyx = _components
    zyyy = zyyz = zyz = zyzw = zyzx = zyzy = zyzz = zz = zzw = zzww = zzwx = zzwy = zzwz = zzx = zzxw = zzxx = zzxy = zzxz = zzy = zzyw = zzyx = zzyy = _components
    zzyz = zzz = zzzw = zzzx = zzzy = zzzz = _components
    array: Any; """The elements as a plain vector."""
    index: int; """0, as only a flat array holds one node."""
    def numpy(self) -> NDArray[Any]: """A copy of the elements, with the lanes last."""
    shape: tuple[int, ...]; """The length of each axis, once the elements are broadcast."""
class ComplexMembers:
    imag: Any; """The imaginary part."""
    real: Any; """The real part."""
class QuaternionMembers:
    imag: Any; """The vector part, `xyz`."""
    real: Any; """The real part, `w`."""
class MatrixMembers:
    T: Any; """The transpose."""
    mT: Any; """The transpose."""
class TensorMembers:
    T: Any; """The tensor with its axes in reverse order."""
    def all(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.all`: over all elements by default."""
    def any(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.any`: over all elements by default."""
    def argmax(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.argmax`: over all elements by default."""
    def argmin(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.argmin`: over all elements by default."""
    def argsort(self, axis: int | None = ..., kind: Any = ..., *, stable: Any = ...) -> Any: """As `numpy.argsort`, always stable."""
    array: Any; """The elements in C order, as a flat array. Writing to it changes this tensor."""
    def astype(self, dtype: Any, *, copy: bool = ...) -> Any: """A copy with another scalar type: anything that NumPy reads as a dtype, or an array class."""
    def clip(self, min: Any = ..., max: Any = ...) -> Any: """As `numpy.clip`."""
    def compress(self, condition: Any, axis: int | None = ...) -> Any: """As `numpy.compress`."""
    def conj(self) -> Any: """The complex conjugate."""
    def conjugate(self) -> Any: """The complex conjugate."""
    def copy(self) -> Any: """A tensor that writes to this one leave alone."""
    def cumprod(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.cumprod`: over all elements by default."""
    def cumsum(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.cumsum`: over all elements by default."""
    device: str; """The name of the backend: \"llvm\", \"cuda\" or \"scalar\"."""
    def diagonal(self, offset: int = ..., axis1: int = ..., axis2: int = ...) -> Any: """As `numpy.diagonal`."""
    def dot(self, other: Any) -> Any: """The sum of products over this one's last axis, and the other's last but one or only one."""
    def fill(self, value: Any) -> None: """Set every element to `value`."""
    flat: Any; """The elements along one axis, for reading."""
    def flatten(self, order: str = ...) -> Any: """A copy with the elements along one axis."""
    def has_live_base(self) -> bool: """Whether in NumPy this would be a view of another tensor that is still alive."""
    index: int; """The `index` of the elements."""
    itemsize: Any; """The size of one element in bytes."""
    label: str | None; """The name by which `whos` and graphs show this tensor."""
    mT: Any; """The tensor with its last two axes swapped."""
    def mark_view(self, view: Any) -> Any: """Record that in NumPy `view` would share the memory of this tensor, and return it."""
    def max(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.max`: over all elements by default."""
    def mean(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.mean`: over all elements by default."""
    def min(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.min`: over all elements by default."""
    nbytes: Any; """The size in bytes, once evaluated."""
    ndim: int; """The number of axes."""
    def nonzero(self) -> tuple[Any, ...]: """As `numpy.nonzero`."""
    def numpy(self) -> NDArray[Any]: """A copy of the elements."""
    def prod(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.prod`: over all elements by default."""
    def ravel(self, order: str = ...) -> Any: """The elements along one axis."""
    def repeat(self, repeats: Any, axis: int | None = ...) -> Any: """See `jitarrays.repeat`."""
    def reshape(self, *shape: Any, order: str = ...) -> Any: """The elements in another shape, of which one length may be -1."""
    def round(self, decimals: int = ...) -> Any: """As `numpy.round`."""
    def searchsorted(self, v: Any, side: Any = ..., sorter: Any = ...) -> Any: """As `numpy.searchsorted`."""
    shape: Any; """The length of each axis. Whatever depends on a tensor's shape gets it from here."""
    size: int; """The number of elements."""
    def sort(self, axis: int = ..., kind: Any = ..., *, stable: Any = ...) -> None: """Sort along `axis` in place."""
    def squeeze(self, axis: Any = ...) -> Any: """See `jitarrays.squeeze`."""
    def std(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.std`: over all elements by default."""
    def sum(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.sum`: over all elements by default."""
    def swapaxes(self, axis1: int, axis2: int) -> Any: """See `jitarrays.swapaxes`."""
    def take(self, indices: Any, axis: int | None = ...) -> Any: """See `jitarrays.take`; by default at flat indices. Bools count as 0 and 1."""
    def to_device(self, device: str, /, *, stream: None = ...) -> Any: """This tensor on the backend `device`."""
    def tobytes(self) -> Any: """The elements in C order."""
    def trace(self, offset: int = ..., axis1: int = ..., axis2: int = ...) -> Any: """As `numpy.trace`."""
    def transpose(self, *axes: Any) -> Any: """See `jitarrays.transpose`."""
    def var(self, axis: Any = ..., dtype: Any = ..., out: None = ..., **options: Any) -> Any: """As `numpy.ndarray.var`: over all elements by default."""
    def __index__(self) -> int: ...
