//! A [`Device`] that runs the kernels on the CPU.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use libloading::Library;
use weir_compute::{Dtype, Error};

use super::{shim, variant_of};
use crate::check::Case;
use crate::device::{Address, Argument, Device, Gemm, GraphHandle, Grid, MemoryInfo};
use crate::kernel::Kernel;

pub(super) const TOTAL_MEMORY: usize = 4 << 30;

/// Null, or what went wrong.
type Fault = *const c_char;
type LaunchFn =
    unsafe extern "C" fn(*const c_char, u32, u32, u32, *const *mut c_void, *const c_char) -> Fault;
type GemmFn = unsafe extern "C" fn(i32, i32, i32, u64, i32, u64, i32, f32, u64, i32, bool) -> Fault;

pub(super) struct Host {
    /// A library keeps its fibers in statics, so it runs one launch at a time.
    library: &'static Mutex<Library>,
    multiprocessors: usize,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub allocations: HashMap<Address, usize>,
    capture: Option<Vec<Command>>,
    pub graphs: Vec<Vec<Command>>,
    /// Launches and products issued one by one, whether run or captured.
    pub commands: usize,
    pub replays: usize,
    pub downloaded_bytes: usize,
    /// Calls that would wait for a real card.
    pub waits: usize,
}

#[derive(Clone)]
pub(super) enum Command {
    Launch(Kernel, Grid, Vec<Argument>),
    Gemm(Gemm),
}

impl Host {
    pub(super) fn new(case: &Case, multiprocessors: usize) -> Arc<Self> {
        Self::from_source(shim::source(variant_of(case), str::to_owned), multiprocessors)
    }

    pub(super) fn from_source(source: String, multiprocessors: usize) -> Arc<Self> {
        type Slot = &'static OnceLock<Mutex<Library>>;
        static LOADED: Mutex<BTreeMap<String, Slot>> = Mutex::new(BTreeMap::new());
        let new_slot = || &*Box::leak(Box::default());
        let slot: Slot = LOADED.lock().unwrap().entry(source.clone()).or_insert_with(new_slot);
        let library = slot.get_or_init(|| {
            // SAFETY: the library is ours, and its initialisers only fill a table.
            Mutex::new(unsafe { Library::new(shim::library(&source)) }.unwrap())
        });
        Arc::new(Self { library, multiprocessors, state: Mutex::default() })
    }

    pub(super) fn device(self: &Arc<Self>) -> Arc<dyn Device> {
        self.clone()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn outside_capture(&self) -> MutexGuard<'_, State> {
        let capturing = self.state().capture.is_some();
        assert!(!capturing, "only launches and products may be captured");
        self.state()
    }

    fn issue(&self, command: Command) -> Result<(), Error> {
        let mut state = self.state();
        state.commands += 1;
        match &mut state.capture {
            Some(captured) => captured.push(command),
            None => self.run(&command)?,
        }
        Ok(())
    }

    fn run(&self, command: &Command) -> Result<(), Error> {
        let library = self.library.lock().unwrap();
        // SAFETY: the types are those of shim/launch.h, and a fault is a static string.
        unsafe {
            let fault = match command {
                Command::Launch(kernel, grid, arguments) => {
                    launch(&library, *kernel, *grid, arguments)
                }
                Command::Gemm(gemm) => multiply(&library, gemm),
            };
            match fault.is_null() {
                true => Ok(()),
                false => Err(Error::Device(CStr::from_ptr(fault).to_string_lossy().into())),
            }
        }
    }
}

unsafe fn launch(library: &Library, kernel: Kernel, grid: Grid, arguments: &[Argument]) -> Fault {
    let kinds = arguments.iter().map(|argument| match argument {
        Argument::Pointer(_) => b'p',
        Argument::Unsigned(_) => b'u',
        Argument::Float(_) => b'f',
    });
    let kinds = CString::new(kinds.collect::<Vec<_>>()).unwrap();
    let name = CString::new(kernel.name()).unwrap();
    let pointers: Vec<_> = arguments.iter().map(Argument::as_ptr).collect();
    let [x, y, threads] = [grid.x, grid.y, grid.threads].map(|size| size as u32);
    // SAFETY: the shim checks the arguments' kinds, and guard pages catch stray accesses.
    unsafe {
        let launch = library.get::<LaunchFn>("launch_kernel").unwrap();
        launch(name.as_ptr(), x, y, threads, pointers.as_ptr(), kinds.as_ptr())
    }
}

unsafe fn multiply(library: &Library, gemm: &Gemm) -> Fault {
    let [m, n, k, lda, ldb, ldc] =
        [gemm.m, gemm.n, gemm.k, gemm.lda, gemm.ldb, gemm.ldc].map(|size| size as i32);
    let Gemm { a, b, c, beta, output, .. } = *gemm;
    // SAFETY: guard pages catch stray accesses.
    unsafe {
        let multiply = library.get::<GemmFn>("gemm").unwrap();
        multiply(m, n, k, a.0, lda, b.0, ldb, beta, c.0, ldc, output == Dtype::F32)
    }
}

impl Device for Host {
    fn multiprocessors(&self) -> usize {
        self.multiprocessors
    }

    fn memory(&self) -> Result<MemoryInfo, Error> {
        let used: usize = self.outside_capture().allocations.values().sum();
        Ok(MemoryInfo { free: TOTAL_MEMORY - used, total: TOTAL_MEMORY })
    }

    fn allocate(&self, bytes: usize) -> Result<Address, Error> {
        type Allocate = extern "C" fn(usize) -> u64;
        // SAFETY: the type is that of shim/launch.h.
        let allocate =
            unsafe { *self.library.lock().unwrap().get::<Allocate>("allocate_guarded").unwrap() };
        let address = Address(allocate(bytes));
        self.outside_capture().allocations.insert(address, bytes);
        Ok(address)
    }

    fn free(&self, address: Address) {
        type Free = unsafe extern "C" fn(u64, usize);
        let bytes = self.outside_capture().allocations.remove(&address).unwrap();
        // SAFETY: the type is that of shim/launch.h, and the memory came from there.
        unsafe {
            self.library.lock().unwrap().get::<Free>("free_guarded").unwrap()(address.0, bytes)
        }
    }

    fn upload(&self, to: Address, bytes: &[u8]) -> Result<(), Error> {
        drop(self.outside_capture());
        // SAFETY: `Memory` has checked the range.
        unsafe { (to.0 as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn download(&self, from: Address, bytes: &mut [u8]) -> Result<(), Error> {
        self.synchronize()?;
        self.outside_capture().downloaded_bytes += bytes.len();
        // SAFETY: `Memory` has checked the range.
        unsafe { bytes.as_mut_ptr().copy_from_nonoverlapping(from.0 as *const u8, bytes.len()) };
        Ok(())
    }

    fn synchronize(&self) -> Result<(), Error> {
        self.outside_capture().waits += 1;
        Ok(())
    }

    fn launch(&self, kernel: Kernel, grid: Grid, arguments: &[Argument]) -> Result<(), Error> {
        self.issue(Command::Launch(kernel, grid, arguments.to_vec()))
    }

    fn gemm(&self, gemm: &Gemm) -> Result<(), Error> {
        self.issue(Command::Gemm(*gemm))
    }

    fn begin_capture(&self) -> Result<(), Error> {
        self.outside_capture().capture = Some(Vec::new());
        Ok(())
    }

    fn end_capture(&self) -> Result<GraphHandle, Error> {
        let mut state = self.state();
        let captured = state.capture.take().unwrap();
        state.graphs.push(captured);
        Ok(GraphHandle(state.graphs.len() - 1))
    }

    fn replay(&self, graph: GraphHandle) -> Result<(), Error> {
        let mut state = self.outside_capture();
        state.replays += 1;
        state.graphs[graph.0].iter().try_for_each(|command| self.run(command))
    }

    fn free_graph(&self, graph: GraphHandle) {
        self.state().graphs[graph.0].clear();
    }
}
