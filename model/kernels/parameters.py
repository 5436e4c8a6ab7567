"""The types of kernel parameters. A kernel's annotations are the signature that it is compiled with."""

import triton.language as tl


class Parameter(tl.tensor):
    """A value that is passed at launch."""

    triton_type: str
    # The compiled code assumes that the value, or a pointer's address, is a multiple of this.
    multiple_of: int


class Bf16Pointer(Parameter):
    triton_type = "*bf16"
    multiple_of = 16


class F32Pointer(Parameter):
    triton_type = "*fp32"
    multiple_of = 16


class IntPointer(Parameter):
    triton_type = "*i32"
    multiple_of = 16


class Int(Parameter):
    triton_type = "i32"
    multiple_of = 1


class RowWidth(Parameter):
    """A row's length. Since it is a multiple of 16, every row can be read with wide loads."""

    triton_type = "i32"
    multiple_of = 16


class Float(Parameter):
    triton_type = "fp32"
    multiple_of = 1
