//! Files from `torch.save`, as torch writes them. The checks are in `torch_files.py`.

use crate::{public_data::python, support::Sandbox};

#[test]
fn tensors_are_read_and_nothing_is_run() {
    let (Some(python), sandbox) = (python("torch, torch_geometric, scipy"), Sandbox::new()) else {
        return;
    };
    let call = sandbox.write("check.py", include_str!("torch_files.py")).spmill("");
    python(&sandbox, &["check.py", call.0.get_program().to_str().unwrap()]);
}
