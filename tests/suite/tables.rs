//! Tables through the program, and against pyarrow.

use crate::{
    public_data::python,
    support::{Array, Sandbox},
};

#[test]
fn text_gives_f32_unless_f64_is_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.write("e.csv", "a,b,c\n1,0,2\n").write("x.csv", "0.1\n0.7\n");
    sandbox.run("matmul e.csv x.csv -o narrow.npy --source b --target a --weight c");
    assert_eq!(sandbox.array("narrow.npy"), Array::f32(&[2, 1], [0.0, 0.2f32.into()]));
    sandbox.run("matmul e.csv x.csv -o wide.npy --dtype f64");
    assert_eq!(sandbox.array("wide.npy"), Array::new("<f8", &[2, 1], [0.7, 0.0]));
    sandbox
        .spmill("matmul e.csv x.csv -o y.npy --weight time")
        .fails(&["e.csv", "`time`", "a, b, c"]);
}

#[test]
fn tables_keep_a_tight_budget() {
    let sandbox = Sandbox::new();
    sandbox.run("generate normal --shape 100000,64 -o x.npy");
    for name in ["x.csv", "x.parquet"] {
        sandbox.run_within(&format!("export x.npy -o {name} --threads 16"), 32);
        sandbox.run_within(&format!("export {name} -o back.npy --kind dense --threads 16"), 32);
        assert!(sandbox.read("back.npy") == sandbox.read("x.npy"), "{name}");
    }
}

const PYARROW: &str = "import numpy as np, pyarrow as pa, pyarrow.parquet as pq, os, decimal
rng = np.random.default_rng(1)
x = rng.normal(size=(3000, 6)).astype('f4')
lists = lambda x: pa.FixedSizeListArray.from_arrays(pa.array(x.ravel()), x.shape[1])
save = lambda path, options={}, **columns: pq.write_table(pa.table(columns), path, **options)
";

#[test]
fn pyarrow_reads_what_we_write_and_we_read_it() {
    let (Some(python), sandbox) = (python("pyarrow"), Sandbox::new()) else { return };
    let python = |code: &str| python(&sandbox, &["-c", &format!("{PYARROW}{code}")]);
    python("np.save('x.npy', x)
save('fixed.parquet', dict(compression='zstd', row_group_size=700), x=lists(x))
save('ragged.parquet', dict(compression='gzip', data_page_version='2.0'), x=pa.array(list(x)), __index_level_0__=np.arange(3000))
save('mixed.parquet', a=x[:, 0], b=lists(x[:, 1:5].copy()), c=x[:, 5])
os.mkdir('parts'); open('parts/_SUCCESS', 'w')
for at, rows in enumerate([x[:0], x[:1000], x[1000:]]):
    save(f'parts/part-{at}.snappy.parquet', **{f'f{c}': rows[:, c] for c in range(6)})
names = [f'n{at}' for at in rng.permutation(3000)]
save('nodes.parquet', name=names, x=lists(x))
save('edges.parquet', dst=pa.array(names[1:]).dictionary_encode(), src=names[:-1], w=[decimal.Decimal('0.50')] * 2999)
save('null.parquet', src=[0, 1, 2], dst=[1, None, 0])
save('hole.parquet', x=[[1.0, 2.0], [3.0, None]])
save('uneven.parquet', x=[[1.0, 2.0]] * 9000 + [[3.0]])
open('cut.parquet', 'wb').write(open('fixed.parquet', 'rb').read()[:-100])");
    for name in ["fixed.parquet", "ragged.parquet", "mixed.parquet", "parts"] {
        sandbox.run(&format!("export {name} --kind dense -o y.npy --overwrite"));
        assert!(sandbox.array("y.npy") == sandbox.array("x.npy"), "{name}");
    }
    sandbox.spmill("info null.parquet").fails(&["null.parquet", "row 1", "`dst`", "null"]);
    sandbox.spmill("verify hole.parquet").fails(&["row 1", "`x`", "null"]);
    sandbox.spmill("verify uneven.parquet").fails(&["row 9000", "1 values", "has 2"]);
    sandbox.spmill("info cut.parquet").fails(&["cut off"]);

    let plan = "version = 1
        [inputs]
        nodes = { path = 'nodes.parquet', id = 'name' }
        edges = { path = 'edges.parquet', source_ids = 'nodes', target_ids = 'nodes' }
        [[step]]
        name = 'moved'
        op = 'matmul'
        a = 'edges'
        b = 'nodes'
        output = 'y.parquet'";
    sandbox.write("plan.toml", plan).run("run plan.toml");
    sandbox.run("export x.npy -o half.parquet --dtype f16");
    python("y = pq.read_table('y.parquet')
assert y.column_names == ['name', 'moved'] and y['name'].to_pylist() == pq.read_table('nodes.parquet')['name'].to_pylist()
assert (np.array(y['moved'].to_pylist()) == np.vstack([0 * x[:1], x[:-1] / 2])).all()
assert (pq.read_table('half.parquet')[0].combine_chunks().flatten().to_numpy() == x.astype('f2').ravel()).all()");
}

#[test]
fn a_row_group_may_be_larger_than_the_budget_and_a_page_may_not() {
    let (Some(python), sandbox) = (python("pyarrow"), Sandbox::new()) else { return };
    let save = "ends = rng.integers(0, 1 << 20, (2, 3_000_000))
save('edges.parquet', dict(row_group_size=1 << 30), source=ends[0], target=ends[1])
save('wide.parquet', **{f'f{c}': rng.random(100_000) for c in range(60)})
huge = dict(data_page_size=1 << 30, max_rows_per_page=1 << 30, use_dictionary=False, compression='zstd')
save('page.parquet', huge, source=0 * ends[0], target=0 * ends[1])";
    python(&sandbox, &["-c", &format!("{PYARROW}{save}")]);
    sandbox.run_within("import edges.parquet -o g.spm", 32);
    sandbox.run_within("export wide.parquet -o x.npy --kind dense", 32);
    sandbox.spmill("info page.parquet --memory 32MiB").fails(&["page of", "--memory"]);
    sandbox.run("info page.parquet --memory 512MiB");
}
