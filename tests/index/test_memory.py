import numpy as np
import pytest

from nearproof import Index
from nearproof.errors import InputError
from nearproof.index.config import IndexConfig
from nearproof.index.geometry import BY_DISTANCE, BY_PRODUCT
from nearproof.index.layout import DataSummary, Layout, choose_layout
from tests.index.reference import built, clustered, recall

MIB = 1 << 20

BUILD_AND_SEARCH = """
    import sys
    import numpy as np
    from nearproof import Index
    from nearproof.errors import InputError
    from nearproof.index import knn_graph
    from tests.index.peak import Peak

    folder, memory_bytes, form = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    base = np.load(f"{folder}/base.npy", mmap_mode="r" if form == "mapped" else None)
    queries = base[:5000].astype(np.float32)
    base.max()  # a mapped file's pages, which cost no memory of the process's own, are all in
    options = {"memory_bytes": memory_bytes, "threads": int(sys.argv[4]), "recall": 0.8}
    index = Index(base.shape[1], **options)
    peak = Peak()
    if form == "graph":
        knn_graph(base, 15, **options)
        print(peak.bytes)
        sys.exit()
    try:
        for part in np.split(base, 4) if form == "in parts" else [base]:
            index.add(part)
    except InputError:
        assert form == "in parts"
    index.search(queries, 10)
    print(peak.bytes)
"""


@pytest.mark.parametrize(
    ("form", "shape", "dtype", "memory_bytes", "threads"),
    [
        ("mapped", (45_000, 768), np.float16, 64 * MIB, 54),
        ("whole", (50_000, 256), np.float32, 48 * MIB, 256),
        ("in parts", (80_000, 128), np.float32, 96 * MIB, 256),
        ("graph", (60_000, 128), np.float32, 80 * MIB, 256),
    ],
)
def test_memory_bytes_is_kept(
    in_new_process, monkeypatch, tmp_path, form, shape, dtype, memory_bytes, threads
):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "512")  # as glibc allows on 64 CPUs
    np.save(tmp_path / "base.npy", clustered(*shape).astype(dtype))
    [peak_bytes] = in_new_process(BUILD_AND_SEARCH, memory_bytes, form, threads)
    (tmp_path / "base.npy").unlink()
    assert MIB < peak_bytes <= memory_bytes


def test_an_index_grows_to_over_half_of_its_memory_and_shrinks_within_it(in_new_process):
    limit = 256 * MIB
    index_bytes, peak_bytes, found = in_new_process(
        """
        import sys
        import numpy as np
        from nearproof import Index
        from tests.index.peak import Peak
        from tests.index.reference import clustered

        base = clustered(66_000, 512)
        index = Index(512, memory_bytes=int(sys.argv[2]), threads=1, recall=0.5)
        peak = Peak()
        for part in np.split(base, 11):
            index.add(part)
        print(index.nbytes)
        index.remove(np.arange(20_000))
        print(peak.bytes)
        kept = np.arange(20_000, 66_000, 46)
        assert (index.vectors(kept) == base[kept]).all()
        print((index.search(base[kept], 1)[1][:, 0] == kept).mean())
        """,
        limit,
    )
    assert limit / 2 < index_bytes <= peak_bytes <= limit
    assert found > 0.99


def test_too_little_memory_is_refused(base):
    with pytest.raises(InputError, match="do not fit into memory_bytes=100,000"):
        Index(96, memory_bytes=100_000).add(base)


@pytest.mark.filterwarnings("ignore::nearproof.index.RecallWarning")
def test_without_originals_the_index_holds_codes_only(base, queries, tmp_path):
    index = built(base, originals=False)
    index.save(tmp_path)
    saved = (tmp_path / "index.nearproof").read_bytes()
    assert max(index.nbytes, len(saved)) < base.nbytes / 2
    assert base[0].tobytes() not in saved
    assert index.profile(queries, 10).measured == 0
    assert recall(base, queries, index.search(queries, 10)[1]) >= 0.8


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_100_000_queries_need_no_more_working_memory_than_10_000(in_new_process, tmp_path, dtype):
    built(clustered(3000, 96), recall=0.8).save(tmp_path)
    few, many = in_new_process(
        """
        import sys
        import numpy as np
        from nearproof import Index
        from tests.index.peak import Peak
        from tests.index.reference import clustered

        index = Index.load(sys.argv[1], threads=2)
        queries = np.tile(clustered(1000, 96, seed=1).astype(sys.argv[2]), (100, 1))
        peak = Peak()
        for count in (10_000, 100_000):
            answers = index.search(queries[:count], 1, 3)
            print(peak.bytes - sum(array.nbytes for array in answers))
        """,
        dtype,
    )
    assert few > MIB
    assert many <= few + 3 * MIB


def test_a_build_leaves_room_for_the_page_tables_of_a_large_file():
    rows, config = 100_000_000, IndexConfig(768, "ip", 30, 0.8, 1 << 30, "auto", 0)
    layout = Layout(rows, 208, 192, 1, "file", 1536)
    page_tables = rows * 1536 // 4096 * 8
    assert layout.build_bytes(config, 1) > layout.index_bytes + page_tables


@pytest.mark.parametrize(
    ("rows", "geometry"), [(200_000, BY_DISTANCE), (200_000, BY_PRODUCT), (10**7, BY_DISTANCE)]
)
def test_the_layout_follows_the_rows_and_the_metric(rows, geometry):
    def layout(recall):
        data = DataSummary(rows, 1536, True, 1 / np.arange(10.0, 778.0), geometry=geometry)
        return choose_layout(IndexConfig(768, "ip", 30, recall, None, "auto", 0), data, 1 << 40)

    low, high = layout(0.4), layout(0.8)
    is_fine = geometry is BY_PRODUCT or rows > 10**6
    assert (high.assignments, high.list_factor) == ((1, 2) if is_fine else (2, 1))
    assert geometry is BY_PRODUCT or layout(0.995).assignments == 2
    assert geometry is BY_PRODUCT or (low.head_dim > 0.7 * high.head_dim) == (rows > 10**6)


@pytest.mark.parametrize(("kernel", "assignments"), [("avx2", 2), ("avx512-vnni", 1)])
def test_a_faster_scan_gives_up_the_second_assignment_sooner(kernel, assignments, monkeypatch):
    monkeypatch.setattr("nearproof.index.costs.supported_kernels", lambda: ["portable", kernel])
    data = DataSummary(4_000_000, 1536, True, 1 / np.arange(10.0, 778.0))
    layout = choose_layout(IndexConfig(768, "ip", 30, 0.8, None, "auto", 0), data, 1 << 40)
    assert layout.assignments == assignments


def test_finer_lists_are_given_up_before_the_head_is():
    data = DataSummary(250_000, 512, True, np.ones(128), geometry=BY_PRODUCT)
    layout = choose_layout(IndexConfig(128, "ip", 30, 0.8, 67_000_000, "auto", 0), data, 1 << 40)
    assert (layout.head_dim, layout.list_factor) == (128, 1)
