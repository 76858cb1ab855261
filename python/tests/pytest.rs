//! Runs the Python tests on the module that cargo has just built.

use std::{env, io::Write, process::Command};

#[test]
fn the_python_package() {
    let python = env::var("SPMILL_TEST_PYTHON").unwrap_or("python3".into());
    let found = Command::new(&python).args(["-c", "import numpy, pytest"]).output();
    if !found.is_ok_and(|output| output.status.success()) {
        assert!(env::var_os("SPMILL_TEST_MAY_LACK").is_none(), "{python} lacks NumPy or pytest");
        writeln!(std::io::stderr(), "SKIPPED the Python tests: {python} lacks NumPy or pytest")
            .ok();
        return;
    }
    let (root, staged) = (env!("CARGO_MANIFEST_DIR"), tempfile::tempdir().unwrap());
    let built = env::current_exe().unwrap().with_file_name("libspmill_native.so");
    assert!(
        Command::new(format!("{root}/stage"))
            .arg(built)
            .arg(staged.path())
            .status()
            .unwrap()
            .success()
    );
    let mut pytest = Command::new(python);
    pytest.args(["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", &format!("{root}/tests")]);
    // Cargo's path for libraries leads to the stand-in driver, which would pass for a GPU.
    pytest.env_remove("LD_LIBRARY_PATH");
    pytest.env("SPMILL_TEST_STAND_IN", env::current_exe().unwrap().with_file_name("libcuda.so"));
    assert!(
        pytest.current_dir(&staged).env("PYTHONPATH", staged.path()).status().unwrap().success()
    );
}
