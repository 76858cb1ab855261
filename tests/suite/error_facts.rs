//! What a caller can read out of an error, and how each front end names an option.

use spmill::{Bytes, DenseView, ErrorKind, Job, Resources, Run, SparseView};

use crate::support::Sandbox;

const PRODUCT: &str = "[[step]]\nname = 'y'\nop = 'matmul'\na = 'a'\nb = 'x'\n";

/// Multiplies a 2 x 3 matrix by a vector of `rows` values.
fn multiply(job: Job, rows: usize) -> spmill::Result<[f32; 2]> {
    let a = SparseView::new([2, 3], &[0u32, 2, 3], &[0, 2, 1], &[2.0f32, 3.0, -1.0])?;
    let (values, mut y) = (vec![1.0f32; rows], [0.0; 2]);
    let x = DenseView::new(&[rows], &values)?;
    Run::new(job).sparse("a", a).dense("x", x).result_into("y", &mut y).run()?;
    Ok(y)
}

#[test]
fn a_job_parses_from_a_string() {
    assert_eq!(multiply(PRODUCT.parse().unwrap(), 3).unwrap(), [5.0, -1.0]);
    let error = PRODUCT.replace("matmul", "matmull").parse::<Job>().unwrap_err().to_string();
    assert!(error.starts_with("<plan>:3:6: unknown op `matmull`"), "{error}");
}

#[test]
fn shapes_that_do_not_conform_are_in_the_error() {
    let error = multiply(PRODUCT.parse().unwrap(), 4).unwrap_err();
    assert_eq!(error.shapes(), Some([&[2, 3][..], &[4]]));
    assert_eq!((error.path(), error.needed()), (None, None));
}

#[test]
fn the_budget_that_an_error_asks_for_is_enough() {
    let under = |memory| PRODUCT.parse::<Job>().unwrap().resources(Resources::new().memory(memory));
    let error = multiply(under(Bytes::mib(1)), 3).unwrap_err();
    assert_eq!((error.kind(), error.budget()), (ErrorKind::Memory, Some(Bytes::mib(1))));
    let needed = error.needed().unwrap();
    assert!(error.to_string().contains(&format!("`.memory({needed:#})`")), "{error}");
    assert_eq!(multiply(under(needed), 3).unwrap(), [5.0, -1.0]);
}

#[test]
fn an_option_is_spelled_for_the_front_end_and_a_path_is_left_alone() {
    let sandbox = Sandbox::new();
    let (name, step) =
        ("y --overwrite .npy", "[[step]]\nname = 'y'\nop = 'generate'\nkind = 'normal'");
    sandbox.write(name, "").write("p.toml", format!("{step}\nshape = [2]\noutput = '{name}'"));
    sandbox.spmill("run p.toml").fails(&[name, "Replace it with --overwrite,"]);

    let error = Run::new(spmill::read_plan(sandbox.path("p.toml")).unwrap()).run().unwrap_err();
    assert_eq!(error.path(), Some(&*sandbox.path(name)));
    let message = error.to_string();
    assert!(message.contains(name) && message.contains("with `.overwrite(true)`,"), "{message}");

    let missing = spmill::read_plan(sandbox.path("absent.toml")).unwrap_err();
    assert_eq!(missing.path(), Some(&*sandbox.path("absent.toml")));
}
