//! Views of operands, and what passes between steps.

use proptest::{prelude::*, sample::select};

use crate::support::{Array, Sandbox, Sparse, reference, seeded};

/// The matrix of these rows and columns, with its view applied densely.
fn viewed(mut a: Vec<Vec<f64>>, transpose: bool, loops: &str, norm: &str) -> Sparse {
    if transpose {
        a = (0..a[0].len()).map(|j| a.iter().map(|row| row[j]).collect()).collect();
    }
    let columns = a[0].len();
    for (i, row) in a.iter_mut().enumerate().take(columns) {
        row[i] = match loops {
            "add" => row[i] + 1.0,
            "fill" if row[i] == 0.0 => 1.0,
            "replace" => 1.0,
            "remove" => 0.0,
            _ => row[i],
        };
    }
    let of_rows: Vec<f64> = a.iter().map(|row| row.iter().sum()).collect();
    let of_columns: Vec<f64> = (0..columns).map(|j| a.iter().map(|row| row[j]).sum()).collect();
    let power = |degree: f64, exponent| if degree == 0.0 { 0.0 } else { degree.powf(exponent) };
    let scale = |i: usize, j: usize| match norm {
        "row" => power(of_rows[i], -1.0),
        "col" => power(of_columns[j], -1.0),
        "sym" => {
            power(of_rows[i] * if a.len() == columns { of_rows[j] } else { of_columns[j] }, -0.5)
        }
        _ => 1.0,
    };
    let row = |(i, row): (usize, &Vec<f64>)| {
        (0..columns).filter(|&j| row[j] != 0.0).map(|j| (j as u32, row[j] * scale(i, j))).collect()
    };
    Sparse { rows: a.iter().enumerate().map(row).collect(), columns }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn a_view_multiplies_as_the_matrix_that_it_shows(
        a in (1..6usize, 3..6usize).prop_flat_map(|(rows, columns)| {
            prop::collection::vec(prop::collection::vec(select(&[0.0, 0.0, 1.0, 2.5][..]), columns), rows)
        }),
        [transpose, x_transposed] in any::<[bool; 2]>(),
        loops in select(&["keep", "add", "fill", "replace", "remove"][..]),
        norm in select(&["none", "sym", "row", "col"][..]),
        reduce in select(&["sum", "sum", "mean", "max"][..]),
    ) {
        let (sandbox, view) = (Sandbox::new(), viewed(a.clone(), transpose, loops, norm));
        let value = |row: usize, column: usize| (row * 3 + column) as f64 - 4.0;
        let x = Array::new("<f8", &[view.columns, 3], (0..view.columns * 3).map(|at| value(at / 3, at % 3)));
        let flipped = Array::new("<f8", &[3, view.columns], (0..view.columns * 3).map(|at| value(at % view.columns, at / view.columns)));
        sandbox.write("a.npz", viewed(a, false, "keep", "none").to_npz());
        sandbox.write("x.npy", if x_transposed { &flipped } else { &x }.to_npy());
        sandbox.write("plan.toml", format!(
            "inputs = {{ a = 'a.npz', x = 'x.npy' }}\n[[step]]\nname = 'y'\nop = 'matmul'\nreduce = '{reduce}'\noutput = 'y.npy'\n\
             a = {{ from = 'a', transpose = {transpose}, self_loops = '{loops}', norm = '{norm}' }}\n\
             b = {{ from = 'x', transpose = {x_transposed} }}"
        )).run("run plan.toml");
        let (mut want, _) = reference::matmul(&view, &reference::exact(&x), 3, reduce, |term| term);
        want.iter_mut().for_each(|value| value.magnitude += value.value.abs());
        reference::assert_close(&sandbox.array("y.npy"), &want, 1e-13);
    }
}

#[test]
fn two_steps_share_one_transpose() {
    const PAPERS: usize = 50_000;
    let sandbox = Sandbox::new();
    sandbox.write("writes.npz", Sparse { rows: vec![vec![(0, 1.0)]; PAPERS], columns: 1 }.to_npz());
    sandbox.write("x.npy", Array::f32(&[PAPERS, 2], vec![1.0; 2 * PAPERS]).to_npy());
    sandbox.write("plan.toml", "inputs = { writes = 'writes.npz', x = 'x.npy' }
        step = [
            { name = 'authors', op = 'matmul', a = { from = 'writes', transpose = true }, b = 'x', reduce = 'mean' },
            { name = 'again', op = 'matmul', a = { from = 'writes', transpose = true, norm = 'row' }, b = 'x', output = 'z.npy' },
            { name = 'papers', op = 'matmul', a = 'writes', b = 'authors', reduce = 'mean', output = 'y.npy' },
        ]");
    let log = sandbox.run("run plan.toml --memory 64MiB -v").err;
    assert!(sandbox.read("y.npy")[128..] == sandbox.read("x.npy")[128..]);
    assert!(log.contains("\"authors\"}: reading") && !log.contains("\"again\"}: reading"), "{log}");
}

#[test]
fn a_small_result_stays_in_memory_and_a_large_one_is_spilled() {
    let sandbox = Sandbox::new();
    let written = |rows: u64| {
        sandbox.write(
            "plan.toml",
            format!(
                "step = [
            {{ name = 'x', op = 'generate', kind = 'normal', shape = [{rows}, 64] }},
            {{ name = 'y', op = 'select', x = 'x', rows = '0:1', output = 'y.npy' }},
        ]"
            ),
        );
        sandbox.run("run plan.toml --memory 64MiB --overwrite --report r.json");
        (sandbox.json("r.json")["bytes_written"].as_u64().unwrap(), sandbox.read("y.npy"))
    };
    let (small, large) = (written(4_000), written(40_000));
    assert!(small.0 < 4096 && large.0 > 40_000 * 256, "{} and {}", small.0, large.0);
    assert!(small.1 == large.1);
}
