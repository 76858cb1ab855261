//! The Parquet library panics on some damaged pages. Those panics become errors, and print nothing.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });

/// Returns what `decode` does, or `None` if it panics. Any other panic still reaches the process's hook.
pub(super) fn caught<T>(decode: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CAUGHT.get() {
                report(panic);
            }
        }));
    });
    IS_CAUGHT.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_CAUGHT.set(false);
    outcome.ok()
}
