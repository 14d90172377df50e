"""Shapes files in other tools' words."""

import numpy as np
import pytest
from fakes.h100 import make_run

from gemmeter.measure.request import Request
from gemmeter.parsing.shapes import ShapeRow, parse_dtype, read_shapes_file
from gemmeter.records.errors import InputError
from gemmeter.render.spreadsheet import csv_text

CUTLASS = "OperationKind,A,B,C,D,alpha,beta,split_k_slices,batch_count,op_class,accum,cta_m"
HIPBLASLT = (
    "[0]:transA,transB,grouped_gemm,batch_count,lda,stride_a,beta,ldb,stride_b,ldc,a_type,b_type,"
    "c_type,d_type,compute_type,activation_type,bias_vector,bias_type,us"
)


@pytest.fixture
def read(tmp_path):
    def with_shape(header, row):
        (tmp_path / "s.csv").write_text(f"{header},m,n,k\n{row},2,3,5\n")
        return read_shapes_file(tmp_path / "s.csv").rows[0]

    return with_shape


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("a_t,b_t", "1,0", ShapeRow(3, 2, 5, layout="rc")),
        ("a_t,b_t", "1.0,0.0", ShapeRow(3, 2, 5, layout="rc")),
        ("layout,precision", "TN,half", ShapeRow(3, 2, 5, layout="rc", dtype="fp16")),
        ("ta,tb,type", "false,true,hss", ShapeRow(3, 2, 5, layout="cr", dtype="fp16-fp32")),
        ("B,in_type,calls", "8,fp8e4m3,7", ShapeRow(2, 3, 5, 8, dtype="fp8", times=7)),
        ("Instances", "7", ShapeRow(2, 3, 5, times=7)),
        ("Batch Size,type", "8,attention", ShapeRow(2, 3, 5, 8)),
        ("a_layout,b_layout", "RowMajor,ColumnMajor", ShapeRow(2, 3, 5, layout="rc")),
        ("dtype,out_dtype", "CUDA_R_8I,CUDA_R_32I", ShapeRow(2, 3, 5, dtype="int8")),
        (
            CUTLASS,
            "gemm,f16:row,f16:column,void:row,f32:row,1,0,2,4,tensorop,f32,128",
            ShapeRow(2, 3, 5, 4, "rc", "fp16-fp32"),
        ),
        (
            CUTLASS,
            "gemm,f32:column,f32:column,f32:column,f32:column,1,0,1,1,tensorop,f32,128",
            ShapeRow(3, 2, 5, 1, "rr", "tf32"),
        ),
        (
            HIPBLASLT,
            "T,N,0,4,5,10,0,5,15,2,bf16_r,bf16_r,bf16_r,bf16_r,f32_r,none,0,f16_r,9.5",
            ShapeRow(3, 2, 5, 4, "rc", "bf16"),
        ),
        ("d_type,compute_type", "f32_r,xf32_r", ShapeRow(2, 3, 5, dtype="tf32")),
    ],
)
def test_a_column_that_changes_the_work_is_used(read, header, row, expected):
    assert read(header, row) == expected


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("beta", "1", "beta is '1'"),
        ("bias", "True", "bias is"),
        ("activation_type", "gelu", "gelu"),
        ("OperationKind", "spgemm", "spgemm"),
        ("num_groups", "8", "num_groups"),
        ("transpose_b", "true", "give a layout column"),
        ("transa,transb,lda", "N,N,64", "lda is '64'"),
        ("batch,stride_a", "4,0", "stride_a"),
        ("transa", "C", "must be N or T"),
        ("a_type,b_type", "f16,i8", "only one"),
        ("batch,batch_count", "2,4", "only one"),
        ("dtype,accum", "f16,f16", "sums in float32"),
        ("dtype,out_dtype", "bf16,f32", "result in bfloat16"),
        ("type", "int4", "no type named 'int4'"),
        ("format", "bf16", "name the column dtype"),
        ("mode", "NT", "name the column layout"),
        ("layout,transa", "rr,T", "both"),
    ],
)
def test_a_column_that_cannot_be_followed_is_refused(read, header, row, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read(header, row)


@pytest.mark.parametrize("flags", ["NN", "NT", "TN", "TT"])
def test_a_blas_call_becomes_the_same_product_of_the_same_bytes(read, flags):
    def matrix(entries, rows, columns, by_row):
        return entries.reshape((rows, columns), order="C" if by_row else "F")

    a, b = np.arange(10), np.arange(15)
    blas = matrix(a, 2, 5, flags[0] == "T") @ matrix(b, 5, 3, flags[1] == "T")
    m, n, k, _, layout, *_ = read("trans", flags)
    ours = matrix(b, m, k, layout[0] == "r") @ matrix(a, k, n, layout[1] == "r")
    assert ours.ravel("C").tolist() == blas.ravel("F").tolist()


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        ("half f16 FP16 f16_r CUDA_R_16F torch.half", "fp16"),
        ("bfloat16 bf16_r CUDA_R_16BF tl.bfloat16", "bf16"),
        ("e4m3 torch.float8_e4m3fn", "fp8"),
        ("fp16-fp32", "fp16-fp32"),
        ("cf32 complex64", "complex64"),
    ],
)
def test_a_type_has_many_names(names, dtype):
    assert {parse_dtype(name) for name in names.split()} == {dtype}


def test_our_own_results_are_a_shapes_file(tmp_path):
    run = make_run(energy=True)
    (tmp_path / "s.csv").write_text(csv_text([run]))
    rows = read_shapes_file(tmp_path / "s.csv").rows
    assert rows == [ShapeRow(r.m, r.n, r.k, r.batch, r.layout, r.dtype) for r in run.results]


@pytest.mark.parametrize("option", [{"batch": 4}, {"layouts": "all"}])
def test_an_option_that_every_row_overrides_is_refused(tmp_path, option):
    (tmp_path / "s.csv").write_text("m,n,k,batch,layout\n1,2,3,2,rr\n")
    with pytest.raises(InputError, match="would change nothing"):
        Request(shapes_file=tmp_path / "s.csv", **option)
