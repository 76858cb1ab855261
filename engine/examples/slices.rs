//! A blocking product on the caller's own arrays: `cargo run -p spmill --example slices`.

use spmill::{DenseView, Job, Matmul, Reduce, Run, SparseView, Step};

fn main() -> spmill::Result<()> {
    // Three rows, of which the second is empty.
    let (offsets, columns, weights) =
        ([0u32, 2, 2, 5], [0, 2, 0, 1, 2], [2.0f32, 3.0, 1.0, -1.0, 0.5]);
    let a = SparseView::new([3, 3], &offsets, &columns, &weights)?;
    let x = DenseView::new(&[3, 2], &[3.0f32, -1.0, -3.0, 4.0, 2.0, -2.0])?;
    let (mut y, mut arg) = ([0.0f32; 6], [0; 6]);

    let job = Job::new().step(Step::new("y", Matmul::new("a", "x").reduce(Reduce::Max)));
    Run::new(job)
        .sparse("a", a)
        .dense("x", x)
        .result_into("y", &mut y)
        .arg_into("y", &mut arg)
        .run()?;

    println!("max {y:?}\narg {arg:?}");
    Ok(())
}
