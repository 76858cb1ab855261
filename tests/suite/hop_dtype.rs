//! Hops whose operands are rounded to 16 bits.

use half::{bf16, f16};
use proptest::{prelude::*, sample::select};

use crate::{
    faults,
    resume::hops_in,
    support::{Array, Sandbox, Sparse, case::cuts, faults::Trial, seeded},
};

const NODES: usize = 40;

fn noise(at: usize) -> f64 {
    f64::from((at as f32 * 0.37).sin())
}

/// Row 0 has two segments, and every seventh row is empty.
fn graph() -> Sparse {
    let row = |row: usize| {
        let degree = if row == 0 { 300 } else { row % 7 };
        let mut entries: Vec<_> = (0..degree)
            .map(|at| (((row * 5 + at * 11) % NODES) as u32, 1.0 + (at % 4) as f64 / 4.0))
            .collect();
        entries.sort_by_key(|&(column, _)| column);
        entries
    };
    Sparse { columns: NODES, rows: (0..NODES).map(row).collect() }
}

/// Three hops with added loops, the symmetric norm and a teleport, one rounding at a time.
fn reference(a: &Sparse, x: &[f32], round: fn(f32) -> f32, teleport: f32) -> Vec<f32> {
    let width = x.len() / NODES;
    let degree = |row: &Vec<(u32, f64)>| 1.0 + row.iter().map(|entry| entry.1).sum::<f64>();
    let scales: Vec<f32> = a.rows.iter().map(|row| degree(row).sqrt().recip() as f32).collect();
    (0..3).fold(x.to_vec(), |hop, _| {
        let operand = |node: usize, column| round(hop[node * width + column] * scales[node]);
        let value = |at: usize| {
            let (row, column) = (at / width, at % width);
            let term =
                |&(node, weight): &(u32, f64)| weight as f32 * operand(node as usize, column);
            let add = |sum: f32, term: f32| sum + term;
            let segments = a.rows[row].chunks(256).map(|part| part.iter().map(term).fold(0.0, add));
            let scaled = (segments.fold(0.0, add) + operand(row, column)) * scales[row];
            if teleport == 0.0 { scaled } else { (1.0 - teleport) * scaled + teleport * x[at] }
        };
        (0..x.len()).map(value).collect()
    })
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn each_operand_is_rounded_after_its_scale_under_any_schedule_and_on_any_device(
        (is_f16, descr) in (any::<bool>(), select(vec!["<f2", "<f4", "<f8", "<i2"])),
        width in select(vec![1, 2, 3, 7, 8, 13, 16, 32, 33, 70]),
        (teleport, some_rows) in (select(vec![0.0, 0.25]), any::<bool>()),
        (cut, isa) in (cuts(), select(spmill::devices().cpu.instruction_sets)),
    ) {
        let (sandbox, a) = (Sandbox::new(), graph());
        let x = Array::new(descr, &[NODES, width], (0..NODES * width).map(|at| 9.0 * noise(at)));
        sandbox.write("a.npz", a.to_npz()).write("x.npy", x.to_npy());

        let (dtype, round): (_, fn(f32) -> f32) = match is_f16 {
            true => ("f16", |value| f16::from_f32(value).to_f32()),
            false => ("bf16", |value| bf16::from_f32(value).to_f32()),
        };
        let narrowed: Vec<f32> = x.values.iter().map(|&value| value as f32).collect();
        let rows = if some_rows { 3..6 } else { 0..NODES };
        let want = &reference(&a, &narrowed, round, teleport)[rows.start * width..rows.end * width];
        let result = if descr == "<i2" { "<f4" } else { descr };
        let want = Array::new(result, &[rows.len(), width], want.iter().map(|&value| value.into()));

        let job = format!(
            "propagate a.npz x.npy -o out --overwrite --hops 3 --keep 1,3 --self-loops add --duplicates keep \
             --teleport {teleport} --hop-dtype {dtype} {cut} {}",
            if some_rows { "--rows 3:6" } else { "" }
        );
        for call in [sandbox.spmill(&job).env("SPMILL_ISA", isa), sandbox.spmill(&job).on_gpu(1)] {
            call.succeeds();
            prop_assert_eq!(&sandbox.array("out/hop_3.npy"), &want);
        }
    }
}

#[test]
fn an_overflow_of_f16_is_an_error_that_suggests_bf16() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npz", Sparse::new(2, &[&[(1, 2.0)], &[(0, 2.0)]]).to_npz());
    let job = "propagate a.npz x.npy -o out --overwrite --hops 2 --recipe sign --norm none";
    for (value, overflows) in
        [(65520.0, true), (-32760.0, true), (32759.0, false), (f64::INFINITY, false)]
    {
        sandbox.write("x.npy", Array::f32(&[2, 2], [1.0, 1.0, 1.0, value]).to_npy());
        for cut in ["--col-chunks 1", "--col-chunks 2", "--inner-chunks 2"] {
            let job = format!("{job} {cut} --hop-dtype f16");
            for call in [sandbox.spmill(&job), sandbox.spmill(&job).on_gpu(1)] {
                match overflows {
                    true => call.fails(&["65504", "use --hop-dtype bf16"]),
                    false => call.succeeds(),
                };
            }
        }
    }
    sandbox.write("x.npy", Array::f32(&[2], [1.0, 65536.0]).to_npy());
    let job = job.replace("out --overwrite", "new");
    sandbox.spmill(&format!("{job} --hop-dtype f16")).fails(&["use --hop-dtype bf16"]);
    sandbox.run(&format!("{job} --hop-dtype bf16"));
    assert_eq!(sandbox.array("new/hop_2.npy").values, [4.0, 262_144.0]);
    sandbox
        .spmill(&format!("{job} --hop-dtype f32"))
        .fails(&["--hop-dtype is f16 or bf16, not f32"]);
}

#[test]
fn hops_go_on_from_a_saved_hop_or_a_result() {
    for options in
        ["f16 --norm row", "f16 --keep last", "bf16", "bf16 --weights mean --rows ids.csv"]
    {
        let job = format!("propagate g.spm x.npy -o out --hops 6 --hop-dtype {options}");
        let trial = Trial::new(faults::sandbox(), &format!("{job} --col-chunks 1"));
        for cut in ["--col-chunks 3", "--inner-chunks 2"] {
            trial.killed_at(70);
            let log = trial.finish(trial.other(&format!("{job} {cut} -v"), None), cut).err;
            assert!(hops_in(&log).iter().all(|&[number, _]| number > 1), "{options}: {log}");
        }
    }
}
