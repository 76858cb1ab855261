//! Wrong usage ends with status 2, before any file is touched.

use std::process::Command;

#[test]
fn wrong_usage_ends_with_2_and_says_what_is_right() {
    for (arguments, hint) in [
        ("", "Usage"),
        ("matmul a.txt x.npy", "--output"),
        ("matmul a.txt x.npy -o y.npy --reduce maxx", "did you mean `max`"),
        ("matmul a.txt x.npy -o y.npy --memory lots", "512MiB"),
        ("matmul a.txt x.npy -o y.npy --row-chunks 0", "zero"),
        ("matmul a.txt x.npy -o y.npy --device gpu", "cuda"),
        ("propagate a.txt x.npy -o out", "--hops"),
        ("propagate a.txt x.npy -o out --hops 2 --keep 3-1", "0-3"),
        ("import a.txt -o a.npz", ".spm"),
        ("generate normal -o x.npy", "--shape"),
        ("generate uniform --nodes 5 -o g.spm", "--edges"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_spmill"))
            .args(arguments.split_whitespace())
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && message.contains(hint),
            "{arguments}: {message}"
        );
    }
}
