//! Takes the gradients of a mean, as each step of a training loop would.

use spmill::{
    Convert, DenseView, Forward, Gradient, Job, Operand, Reduce, Run, Side, SparseMatrix,
    SparseView, Step,
};

fn main() -> spmill::Result<()> {
    let a = SparseView::new([2, 3], &[0u32, 2, 3], &[0, 2, 1], &[2.0f32, 3.0, -1.0])?;

    // Once, before the loop.
    let mut transpose = SparseMatrix::<f32>::default();
    let job = Job::new().step(Step::new("t", Convert::new(Operand::new("a").transpose(true))));
    Run::new(job).sparse("a", a).sparse_into("t", &mut transpose).run()?;
    let a = a.with_transpose(transpose.view()?)?;

    let gradient =
        |wrt| Gradient::new(Forward::Matmul, wrt, ["a", "x"], "d_y").reduce(Reduce::Mean);
    let job = Job::new()
        .step(Step::new("d_a", gradient(Side::A)))
        .step(Step::new("d_x", gradient(Side::B)));
    let (mut d_a, mut d_x) = ([0.0f32; 3], [0.0f32; 3]);
    Run::new(job)
        .sparse("a", a)
        .dense("x", DenseView::new(&[3], &[3.0f32, -3.0, 2.0])?)
        .dense("d_y", DenseView::new(&[2], &[1.0f32, 1.0])?)
        .result_into("d_a", &mut d_a)
        .result_into("d_x", &mut d_x)
        .run()?;
    assert_eq!((d_a, d_x), ([1.5, 1.0, -3.0], [1.0, -1.0, 1.5]));
    println!("weights: {d_a:?}, features: {d_x:?}");
    Ok(())
}
