//! Modules and launches. A kernel's bytes are known only by running it, and are checked then.

use std::ops::Range;
use std::sync::Arc;

use super::Machine;
use crate::ptx::{self, Launch, Shape};
use crate::schedule::Work;
use crate::{Code, Handle, Result};

impl Machine {
    /// Decodes every kernel of a PTX module.
    pub fn load_module(&mut self, ptx: &str) -> Result<Handle> {
        let (owner, kernels) = (self.current, ptx::parse(ptx)?.into_iter());
        let functions =
            kernels.map(|kernel| self.functions.insert(owner, Arc::new(kernel))).collect();
        Ok(self.modules.insert(owner, functions))
    }

    /// Destroys a module and its functions.
    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.modules.check_owner(module, self.current, "unloaded from the context")?;
        self.modules
            .remove(module)?
            .into_iter()
            .try_for_each(|f| self.functions.remove(f).map(drop))
    }

    /// Finds a kernel by name.
    pub fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let is_named = |&f: &Handle| self.functions.get(f).is_ok_and(|kernel| kernel.name == name);
        self.modules.get(module)?.iter().copied().find(is_named).ok_or(Code::NOT_FOUND.into())
    }

    /// Where each parameter of a kernel lies among the bytes of its arguments.
    pub fn parameters(&self, function: Handle) -> Result<&[Range<usize>]> {
        Ok(&self.functions.get(function)?.parameters)
    }

    /// Enqueues a kernel, with `arguments` laid out as [`Self::parameters`] says.
    pub fn launch(
        &mut self,
        function: Handle,
        shape: Shape,
        arguments: Vec<u8>,
        stream: Handle,
    ) -> Result {
        let (number, device) = self.stream(stream)?;
        self.functions.check_owner(function, device, "launched on a stream")?;
        self.streams.check_owner(stream, self.current, "given a kernel from the context")?;
        let launch = Launch::new(self.functions.get(function)?.clone(), shape, arguments)?;
        self.enqueue(number, Work::Launch(launch));
        self.counts[device].launches += 1;
        self.run_unasked()
    }
}
