//! Parquet and folders of parts, as other programs write them. The checks are in `parquet.py`.

use crate::{public_data::python, support::Sandbox};

fn check(name: &str) {
    let (Some(python), sandbox) = (python("pandas, pyarrow, scipy"), Sandbox::new()) else {
        return;
    };
    let call = sandbox.write("check.py", include_str!("parquet.py")).spmill("");
    python(&sandbox, &["check.py", call.0.get_program().to_str().unwrap(), name]);
}

#[test]
fn partition_keys_are_columns() {
    check("partitions");
}

#[test]
fn a_pandas_index_is_a_column() {
    check("indexes");
}

#[test]
fn a_table_with_a_log_is_read_only_if_nothing_was_removed() {
    check("logs");
}

#[test]
fn logical_types_and_nested_columns() {
    check("types");
}

#[test]
fn damage_is_an_error() {
    check("damage");
}

#[test]
fn long_footers_keep_the_budget() {
    check("footers");
}
