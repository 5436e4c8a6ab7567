//! The back end that launches the kernels and replays the graphs. This is the part that only a GPU can test.

use std::collections::HashMap;
use std::fmt;
use std::sync::{LazyLock, Mutex, PoisonError};

use super::catalog::Catalog;
use crate::ops::{Backend, Graphs, Launch, Operation};
use crate::shim::cuda::{Gpu, Graph, Kernel};
use crate::{ModelError, Result};

pub(super) struct CudaBackend {
    gpu: Gpu,
    catalog: Catalog,
    /// Each kernel is loaded at its first launch, so the driver compiles only those that the model needs.
    kernels: Mutex<HashMap<String, Kernel>>,
}

impl fmt::Debug for CudaBackend {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("CudaBackend")
    }
}

impl CudaBackend {
    /// There is one for each device, which all the roles of a process share.
    pub fn of_device(index: usize) -> Result<&'static dyn Backend> {
        static OPENED: LazyLock<Mutex<HashMap<usize, &'static CudaBackend>>> = LazyLock::new(Mutex::default);
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&backend) = opened.get(&index) {
            return Ok(backend);
        }
        let gpu = Gpu::open(index).map_err(ModelError::Refused)?;
        let catalog = Catalog::for_capability(gpu.capability().map_err(ModelError::Refused)?)?;
        let backend: &'static Self = Box::leak(Box::new(Self { gpu, catalog, kernels: Mutex::default() }));
        opened.insert(index, backend);
        Ok(backend)
    }

    fn kernel(&self, name: &str) -> Result<Kernel> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&kernel) = kernels.get(name) {
            return Ok(kernel);
        }
        let spec = self.catalog.spec(name)?;
        let loaded = self.gpu.load(self.catalog.ptx(name)?, &spec.entry, spec.threads, spec.shared_bytes);
        let kernel = loaded.map_err(|cause| ModelError::Refused(format!("the kernel {name} did not load: {cause}")))?;
        kernels.insert(name.to_owned(), kernel);
        Ok(kernel)
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let name = &launch.kernel;
        let encoded = self.catalog.encode(launch)?;
        let launched = self.kernel(name)?.launch(encoded.grid, &encoded.parameters);
        launched.map_err(|cause| ModelError::Refused(format!("the kernel {name} did not launch: {cause}")))
    }
}

impl Backend for CudaBackend {
    fn run(&self, operation: &dyn Operation) -> Result<()> {
        let launches = operation.launches()?;
        if launches.is_empty() {
            operation.run_twin();
        }
        for launch in &launches {
            self.launch(launch)?;
        }
        Ok(())
    }

    fn new_graphs(&self) -> Box<dyn Graphs> {
        Box::new(CudaGraphs { gpu: self.gpu, by_batch_size: HashMap::new() })
    }
}

struct CudaGraphs {
    gpu: Gpu,
    by_batch_size: HashMap<usize, Graph>,
}

impl Graphs for CudaGraphs {
    fn run(&mut self, batch_size: usize, work: &mut dyn FnMut()) -> Result<()> {
        let failed = |cause| ModelError::Failed(format!("the CUDA graph for {batch_size} sequences: {cause}"));
        if !self.by_batch_size.contains_key(&batch_size) {
            // One graph runs at a time and keeps nothing between runs, so they can all share their working memory.
            let sibling = self.by_batch_size.values().next();
            let graph = self.gpu.capture(work, sibling).map_err(failed)?;
            self.by_batch_size.insert(batch_size, graph);
        }
        self.by_batch_size[&batch_size].replay().map_err(failed)
    }
}
