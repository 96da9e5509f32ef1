// Each release appends to this file, through `make interface-record`.
use tenlane::sys as _;
use tenlane::limits as _;
const _: usize = tenlane::limits::MAX_CPUS;
const _: usize = tenlane::limits::MAX_HEADER_BYTES;
const _: usize = tenlane::limits::MAX_JSON_DEPTH;
const _: usize = tenlane::limits::MAX_NAMESPACE;
const _: usize = tenlane::limits::MAX_PARTICIPANTS;
const _: usize = tenlane::limits::MAX_PERMITS;
const _: usize = tenlane::limits::MAX_RANK;
const _: usize = tenlane::limits::MAX_RNN_LAYERS;
const _: usize = tenlane::limits::MAX_SHARED_NAME;
const _: usize = tenlane::limits::MAX_SLOTS;
const _: usize = tenlane::limits::MAX_THREADS;
use tenlane::worker as _;
use tenlane::worker::Worker as _;
probe! { worker::Worker => [fn f(&self) -> u32] { Self::id(self) } }
probe! { worker::Worker => [fn f(&mut self) -> bool] { Self::is_finished(self) } }
probe! { worker::Worker: [Sized] => [fn f(self) -> Result<Vec<u8>>] { Self::join(self) } }
probe! { worker::Worker => [fn f(&mut self) -> Result<()>] { Self::kill(self) } }
probe! { worker::Worker => [fn f(&mut self, timeout: impl Timeout) -> bool] { Self::wait(self, timeout) } }
probe! { worker::Worker: [std::fmt::Debug] }
probe! { worker::Worker: [Send] }
probe! { worker::Worker: [Sync] }
probe! { worker::Worker: [Unpin] }
probe! { worker::Worker: [std::panic::RefUnwindSafe] }
probe! { worker::Worker: [std::panic::UnwindSafe] }
use tenlane::worker::WorkerBuilder as _;
probe! { worker::WorkerBuilder<'_>: [Sized] => [fn f(self, args: impl AsRef<[u8]>) -> Self] { Self::args(self, args) } }
probe! { worker::WorkerBuilder<'_>: [Sized] => [fn f(self, cpus: &[usize]) -> Self] { Self::cpus(self, cpus) } }
probe! { worker::WorkerBuilder<'_>: [Sized] => [fn f(self, seed: u64, stream: u64) -> Self] { Self::seed(self, seed, stream) } }
probe! { worker::WorkerBuilder<'_> => [fn f(&self) -> Result<worker::Worker>] { Self::spawn(self) } }
probe! { worker::WorkerBuilder<'_>: [Sized] => [fn f(self, threads: usize) -> Self] { Self::threads(self, threads) } }
probe! { worker::WorkerBuilder<'r>: [Clone], generic ['r] as ['r] where [] }
probe! { worker::WorkerBuilder<'r>: [std::fmt::Debug], generic ['r] as ['r] where [] }
probe! { worker::WorkerBuilder<'r>: [Send], generic ['r] as ['r] where [] }
probe! { worker::WorkerBuilder<'r>: [Sync], generic ['r] as ['r] where [] }
probe! { worker::WorkerBuilder<'r>: [Unpin], generic ['r] as ['r] where [] }
probe! { worker::WorkerBuilder<'r>: [std::panic::RefUnwindSafe], generic ['r] as ['r] where [] }
probe! { worker::WorkerBuilder<'r>: [std::panic::UnwindSafe], generic ['r] as ['r] where [] }
use tenlane::worker::Output as _;
probe! { (): [worker::Output] }
probe! { String: [worker::Output] }
probe! { Vec<u8>: [worker::Output] }
probe! { D: [worker::Output], generic [D: Dataset] as [D] where [] }
const _: () = { fn f<F, T, E>(function: F) where F: Fn(&Context, &[u8]) -> Result<T, E> + 'static, T: worker::Output, E: std::fmt::Display { tenlane::worker::serve::<F, T, E>(function) } };
use tenlane::assert_close as _;
use tenlane::test_workers as _;
use tenlane::Activation as _;
const _: Activation = Activation::Gelu; const _: () = assert!(Activation::Gelu as i64 == 4);
const _: Activation = Activation::GeluTanh; const _: () = assert!(Activation::GeluTanh as i64 == 5);
const _: Activation = Activation::HardSigmoid; const _: () = assert!(Activation::HardSigmoid as i64 == 9);
const _: Activation = Activation::HardSwish; const _: () = assert!(Activation::HardSwish as i64 == 10);
const _: Activation = Activation::LeakyRelu; const _: () = assert!(Activation::LeakyRelu as i64 == 3);
const _: Activation = Activation::None; const _: () = assert!(Activation::None as i64 == 0);
const _: Activation = Activation::Relu; const _: () = assert!(Activation::Relu as i64 == 1);
const _: Activation = Activation::Relu6; const _: () = assert!(Activation::Relu6 as i64 == 2);
const _: Activation = Activation::Sigmoid; const _: () = assert!(Activation::Sigmoid as i64 == 8);
const _: Activation = Activation::Silu; const _: () = assert!(Activation::Silu as i64 == 6);
const _: Activation = Activation::Tanh; const _: () = assert!(Activation::Tanh as i64 == 7);
probe! { Activation: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { Activation: [Clone] }
probe! { Activation: [Eq] }
probe! { Activation: [PartialEq] }
probe! { Activation: [std::fmt::Debug] }
probe! { Activation: [std::hash::Hash] }
probe! { Activation: [Copy] }
probe! { Activation: [Send] }
probe! { Activation: [Sync] }
probe! { Activation: [Unpin] }
probe! { Activation: [std::panic::RefUnwindSafe] }
probe! { Activation: [std::panic::UnwindSafe] }
use tenlane::DType as _;
const _: DType = DType::BF16; const _: () = assert!(DType::BF16 as i64 == 4);
const _: DType = DType::Bool; const _: () = assert!(DType::Bool as i64 == 10);
const _: DType = DType::F16; const _: () = assert!(DType::F16 as i64 == 3);
const _: DType = DType::F32; const _: () = assert!(DType::F32 as i64 == 1);
const _: DType = DType::F64; const _: () = assert!(DType::F64 as i64 == 2);
const _: DType = DType::I16; const _: () = assert!(DType::I16 as i64 == 6);
const _: DType = DType::I32; const _: () = assert!(DType::I32 as i64 == 7);
const _: DType = DType::I64; const _: () = assert!(DType::I64 as i64 == 8);
const _: DType = DType::I8; const _: () = assert!(DType::I8 as i64 == 5);
const _: DType = DType::U8; const _: () = assert!(DType::U8 as i64 == 9);
probe! { DType: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { DType: [Sized] => [fn f(self) -> bool] { Self::is_floating(self) } }
probe! { DType: [Sized] => [fn f(self) -> usize] { Self::size(self) } }
probe! { DType: [Clone] }
probe! { DType: [Eq] }
probe! { DType: [PartialEq] }
probe! { DType: [std::fmt::Debug] }
probe! { DType: [std::fmt::Display] }
probe! { DType: [std::hash::Hash] }
probe! { DType: [Copy] }
probe! { DType: [Send] }
probe! { DType: [Sync] }
probe! { DType: [Unpin] }
probe! { DType: [std::panic::RefUnwindSafe] }
probe! { DType: [std::panic::UnwindSafe] }
use tenlane::ErrorKind as _;
const _: ErrorKind = ErrorKind::Argument; const _: () = assert!(ErrorKind::Argument as i64 == 1);
const _: ErrorKind = ErrorKind::Busy; const _: () = assert!(ErrorKind::Busy as i64 == 19);
const _: ErrorKind = ErrorKind::Closed; const _: () = assert!(ErrorKind::Closed as i64 == 16);
const _: ErrorKind = ErrorKind::DType; const _: () = assert!(ErrorKind::DType as i64 == 3);
const _: ErrorKind = ErrorKind::Exists; const _: () = assert!(ErrorKind::Exists as i64 == 10);
const _: ErrorKind = ErrorKind::Forked; const _: () = assert!(ErrorKind::Forked as i64 == 20);
const _: ErrorKind = ErrorKind::Format; const _: () = assert!(ErrorKind::Format as i64 == 12);
const _: ErrorKind = ErrorKind::Index; const _: () = assert!(ErrorKind::Index as i64 == 4);
const _: ErrorKind = ErrorKind::Io; const _: () = assert!(ErrorKind::Io as i64 == 14);
const _: ErrorKind = ErrorKind::Limit; const _: () = assert!(ErrorKind::Limit as i64 == 8);
const _: ErrorKind = ErrorKind::Memory; const _: () = assert!(ErrorKind::Memory as i64 == 6);
const _: ErrorKind = ErrorKind::NoSpace; const _: () = assert!(ErrorKind::NoSpace as i64 == 7);
const _: ErrorKind = ErrorKind::NotFound; const _: () = assert!(ErrorKind::NotFound as i64 == 9);
const _: ErrorKind = ErrorKind::PeerDied; const _: () = assert!(ErrorKind::PeerDied as i64 == 17);
const _: ErrorKind = ErrorKind::Permission; const _: () = assert!(ErrorKind::Permission as i64 == 11);
const _: ErrorKind = ErrorKind::ReadOnly; const _: () = assert!(ErrorKind::ReadOnly as i64 == 5);
const _: ErrorKind = ErrorKind::Shape; const _: () = assert!(ErrorKind::Shape as i64 == 2);
const _: ErrorKind = ErrorKind::Timeout; const _: () = assert!(ErrorKind::Timeout as i64 == 15);
const _: ErrorKind = ErrorKind::Unsupported; const _: () = assert!(ErrorKind::Unsupported as i64 == 21);
const _: ErrorKind = ErrorKind::Version; const _: () = assert!(ErrorKind::Version as i64 == 13);
const _: ErrorKind = ErrorKind::WorkerFailed; const _: () = assert!(ErrorKind::WorkerFailed as i64 == 18);
probe! { ErrorKind: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { ErrorKind: [Clone] }
probe! { ErrorKind: [Eq] }
probe! { ErrorKind: [PartialEq] }
probe! { ErrorKind: [std::fmt::Debug] }
probe! { ErrorKind: [std::hash::Hash] }
probe! { ErrorKind: [Copy] }
probe! { ErrorKind: [Send] }
probe! { ErrorKind: [Sync] }
probe! { ErrorKind: [Unpin] }
probe! { ErrorKind: [std::panic::RefUnwindSafe] }
probe! { ErrorKind: [std::panic::UnwindSafe] }
use tenlane::Isa as _;
const _: Isa = Isa::Avx2; const _: () = assert!(Isa::Avx2 as i64 == 2);
const _: Isa = Isa::Avx512; const _: () = assert!(Isa::Avx512 as i64 == 3);
const _: Isa = Isa::Neon; const _: () = assert!(Isa::Neon as i64 == 4);
const _: Isa = Isa::Portable; const _: () = assert!(Isa::Portable as i64 == 1);
probe! { Isa: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { Isa: [Clone] }
probe! { Isa: [Eq] }
probe! { Isa: [PartialEq] }
probe! { Isa: [std::fmt::Debug] }
probe! { Isa: [std::hash::Hash] }
probe! { Isa: [Copy] }
probe! { Isa: [Send] }
probe! { Isa: [Sync] }
probe! { Isa: [Unpin] }
probe! { Isa: [std::panic::RefUnwindSafe] }
probe! { Isa: [std::panic::UnwindSafe] }
use tenlane::Namespaces as _;
const _: Namespaces = Namespaces::All;
const _: Namespaces = Namespaces::Own;
probe! { Namespaces: [Clone] }
probe! { Namespaces: [Eq] }
probe! { Namespaces: [PartialEq] }
probe! { Namespaces: [std::fmt::Debug] }
probe! { Namespaces: [Copy] }
probe! { Namespaces: [Send] }
probe! { Namespaces: [Sync] }
probe! { Namespaces: [Unpin] }
probe! { Namespaces: [std::panic::RefUnwindSafe] }
probe! { Namespaces: [std::panic::UnwindSafe] }
use tenlane::PadMode as _;
const _: fn(f64) -> PadMode = PadMode::Constant;
const _: PadMode = PadMode::Reflect;
const _: PadMode = PadMode::Replicate;
probe! { PadMode: [Clone] }
probe! { PadMode: [PartialEq] }
probe! { PadMode: [std::fmt::Debug] }
probe! { PadMode: [Copy] }
probe! { PadMode: [Send] }
probe! { PadMode: [Sync] }
probe! { PadMode: [Unpin] }
probe! { PadMode: [std::panic::RefUnwindSafe] }
probe! { PadMode: [std::panic::UnwindSafe] }
use tenlane::QueueRole as _;
const _: QueueRole = QueueRole::Consumer; const _: () = assert!(QueueRole::Consumer as i64 == 2);
const _: QueueRole = QueueRole::Producer; const _: () = assert!(QueueRole::Producer as i64 == 1);
probe! { QueueRole: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { QueueRole: [Clone] }
probe! { QueueRole: [Eq] }
probe! { QueueRole: [PartialEq] }
probe! { QueueRole: [std::fmt::Debug] }
probe! { QueueRole: [std::hash::Hash] }
probe! { QueueRole: [Copy] }
probe! { QueueRole: [Send] }
probe! { QueueRole: [Sync] }
probe! { QueueRole: [Unpin] }
probe! { QueueRole: [std::panic::RefUnwindSafe] }
probe! { QueueRole: [std::panic::UnwindSafe] }
use tenlane::ResizeMode as _;
const _: ResizeMode = ResizeMode::Bilinear; const _: () = assert!(ResizeMode::Bilinear as i64 == 3);
const _: ResizeMode = ResizeMode::Nearest; const _: () = assert!(ResizeMode::Nearest as i64 == 1);
const _: ResizeMode = ResizeMode::NearestExact; const _: () = assert!(ResizeMode::NearestExact as i64 == 2);
probe! { ResizeMode: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { ResizeMode: [Clone] }
probe! { ResizeMode: [Eq] }
probe! { ResizeMode: [PartialEq] }
probe! { ResizeMode: [std::fmt::Debug] }
probe! { ResizeMode: [std::hash::Hash] }
probe! { ResizeMode: [Copy] }
probe! { ResizeMode: [Send] }
probe! { ResizeMode: [Sync] }
probe! { ResizeMode: [Unpin] }
probe! { ResizeMode: [std::panic::RefUnwindSafe] }
probe! { ResizeMode: [std::panic::UnwindSafe] }
use tenlane::RotaryPairs as _;
const _: RotaryPairs = RotaryPairs::Halves; const _: () = assert!(RotaryPairs::Halves as i64 == 0);
const _: RotaryPairs = RotaryPairs::Interleaved; const _: () = assert!(RotaryPairs::Interleaved as i64 == 1);
probe! { RotaryPairs: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { RotaryPairs: [Clone] }
probe! { RotaryPairs: [Eq] }
probe! { RotaryPairs: [PartialEq] }
probe! { RotaryPairs: [std::fmt::Debug] }
probe! { RotaryPairs: [std::hash::Hash] }
probe! { RotaryPairs: [Copy] }
probe! { RotaryPairs: [Send] }
probe! { RotaryPairs: [Sync] }
probe! { RotaryPairs: [Unpin] }
probe! { RotaryPairs: [std::panic::RefUnwindSafe] }
probe! { RotaryPairs: [std::panic::UnwindSafe] }
use tenlane::Scalar as _;
const _: fn(f64) -> Scalar = Scalar::Float;
const _: fn(i64) -> Scalar = Scalar::Int;
probe! { Scalar: [Clone] }
probe! { Scalar: [PartialEq] }
probe! { Scalar: [From<bool>] }
probe! { Scalar: [From<f32>] }
probe! { Scalar: [From<f64>] }
probe! { Scalar: [From<i16>] }
probe! { Scalar: [From<i32>] }
probe! { Scalar: [From<i64>] }
probe! { Scalar: [From<i8>] }
probe! { Scalar: [From<u16>] }
probe! { Scalar: [From<u32>] }
probe! { Scalar: [From<u8>] }
probe! { Scalar: [From<usize>] }
probe! { Scalar: [std::fmt::Debug] }
probe! { Scalar: [Copy] }
probe! { Scalar: [Operand] }
probe! { Scalar: [Send] }
probe! { Scalar: [Sync] }
probe! { Scalar: [Unpin] }
probe! { Scalar: [std::panic::RefUnwindSafe] }
probe! { Scalar: [std::panic::UnwindSafe] }
use tenlane::SegmentKind as _;
const _: SegmentKind = SegmentKind::Barrier; const _: () = assert!(SegmentKind::Barrier as i64 == 5);
const _: SegmentKind = SegmentKind::Board; const _: () = assert!(SegmentKind::Board as i64 == 8);
const _: SegmentKind = SegmentKind::Bundle; const _: () = assert!(SegmentKind::Bundle as i64 == 2);
const _: SegmentKind = SegmentKind::Loader; const _: () = assert!(SegmentKind::Loader as i64 == 7);
const _: SegmentKind = SegmentKind::Mutex; const _: () = assert!(SegmentKind::Mutex as i64 == 3);
const _: SegmentKind = SegmentKind::Queue; const _: () = assert!(SegmentKind::Queue as i64 == 6);
const _: SegmentKind = SegmentKind::Semaphore; const _: () = assert!(SegmentKind::Semaphore as i64 == 4);
const _: SegmentKind = SegmentKind::Tensor; const _: () = assert!(SegmentKind::Tensor as i64 == 1);
probe! { SegmentKind: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { SegmentKind: [Clone] }
probe! { SegmentKind: [Eq] }
probe! { SegmentKind: [PartialEq] }
probe! { SegmentKind: [std::fmt::Debug] }
probe! { SegmentKind: [std::fmt::Display] }
probe! { SegmentKind: [std::hash::Hash] }
probe! { SegmentKind: [Copy] }
probe! { SegmentKind: [Send] }
probe! { SegmentKind: [Sync] }
probe! { SegmentKind: [Unpin] }
probe! { SegmentKind: [std::panic::RefUnwindSafe] }
probe! { SegmentKind: [std::panic::UnwindSafe] }
use tenlane::SegmentState as _;
const _: SegmentState = SegmentState::Live; const _: () = assert!(SegmentState::Live as i64 == 1);
const _: SegmentState = SegmentState::Persistent; const _: () = assert!(SegmentState::Persistent as i64 == 3);
const _: SegmentState = SegmentState::Stale; const _: () = assert!(SegmentState::Stale as i64 == 2);
probe! { SegmentState: [Sized] => [fn f(code: u32) -> Option<Self>] { Self::from_raw(code) } }
probe! { SegmentState: [Clone] }
probe! { SegmentState: [Eq] }
probe! { SegmentState: [PartialEq] }
probe! { SegmentState: [std::fmt::Debug] }
probe! { SegmentState: [std::fmt::Display] }
probe! { SegmentState: [std::hash::Hash] }
probe! { SegmentState: [Copy] }
probe! { SegmentState: [Send] }
probe! { SegmentState: [Sync] }
probe! { SegmentState: [Unpin] }
probe! { SegmentState: [std::panic::RefUnwindSafe] }
probe! { SegmentState: [std::panic::UnwindSafe] }
use tenlane::AdamOptions as _;
probe! { AdamOptions: [Sized] => [fn f(self, beta1: f64, beta2: f64) -> Self] { Self::betas(self, beta1, beta2) } }
probe! { AdamOptions: [Sized] => [fn f(self, eps: f64) -> Self] { Self::eps(self, eps) } }
probe! { AdamOptions: [Sized] => [fn f(self, decoupled: bool) -> Self] { Self::decoupled(self, decoupled) } }
probe! { AdamOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { AdamOptions: [Sized] => [fn f(self, weight_decay: f64) -> Self] { Self::weight_decay(self, weight_decay) } }
probe! { AdamOptions: [Clone] }
probe! { AdamOptions: [Default] }
probe! { AdamOptions: [std::fmt::Debug] }
probe! { AdamOptions: [Copy] }
probe! { AdamOptions: [Send] }
probe! { AdamOptions: [Sync] }
probe! { AdamOptions: [Unpin] }
probe! { AdamOptions: [std::panic::RefUnwindSafe] }
probe! { AdamOptions: [std::panic::UnwindSafe] }
use tenlane::AdamState as _;
const _: () = { fn f<T>(x: &AdamState<T>) -> *const T { &raw const x.first_moment } };
const _: () = { fn f<T>(x: &AdamState<T>) -> *const T { &raw const x.second_moment } };
const _: () = { fn f<T>(x: &AdamState<T>) -> *const T { &raw const x.step } };
probe! { AdamState: [Sized] => [fn f(ctx: &Context, parameter: &TensorRef) -> Result<Self>] { Self::new(ctx, parameter) } }
probe! { AdamState<T>: [Sized] => [fn f(first_moment: T, second_moment: T, step: T) -> Self] { Self::from_parts(first_moment, second_moment, step) }, generic [T] as [T] where [] }
probe! { AdamState<T>: [Clone], generic [T: Clone] as [T] where [] }
probe! { AdamState<T>: [std::fmt::Debug], generic [T: std::fmt::Debug] as [T] where [] }
probe! { AdamState<T>: [Send], generic [T] as [T] where [T: Send] }
probe! { AdamState<T>: [Sync], generic [T] as [T] where [T: Sync] }
probe! { AdamState<T>: [Unpin], generic [T] as [T] where [T: Unpin] }
probe! { AdamState<T>: [std::panic::RefUnwindSafe], generic [T] as [T] where [T: std::panic::RefUnwindSafe] }
probe! { AdamState<T>: [std::panic::UnwindSafe], generic [T] as [T] where [T: std::panic::UnwindSafe] }
use tenlane::Atomic as _;
probe! { Atomic<'_, T> => [fn f(&self, expected: T, desired: T) -> Result<Result<T, T>>] { Self::compare_exchange(self, expected, desired) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self, value: T) -> Result<T>] { Self::exchange(self, value) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self, value: T) -> Result<T>] { Self::fetch_add(self, value) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self, value: T) -> Result<T>] { Self::fetch_max(self, value) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self, value: T) -> Result<T>] { Self::fetch_min(self, value) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self) -> Result<T>] { Self::load(self) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self, value: T) -> Result<()>] { Self::store(self, value) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self, expected: T, timeout: impl Timeout) -> Result<T>] { Self::wait(self, expected, timeout) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'_, T> => [fn f(&self) -> Result<()>] { Self::wake(self) }, generic [T: AtomicValue] as [T] where [] }
probe! { Atomic<'a, T>: [Clone], generic ['a, T: Clone] as ['a, T] where [] }
probe! { Atomic<'a, T>: [std::fmt::Debug], generic ['a, T: std::fmt::Debug] as ['a, T] where [] }
probe! { Atomic<'a, T>: [Copy], generic ['a, T: Copy] as ['a, T] where [] }
probe! { Atomic<'a, T>: [Unpin], generic ['a, T] as ['a, T] where [T: Unpin] }
probe! { Atomic<'a, T>: [std::panic::RefUnwindSafe], generic ['a, T] as ['a, T] where [T: std::panic::RefUnwindSafe] }
probe! { Atomic<'a, T>: [std::panic::UnwindSafe], generic ['a, T] as ['a, T] where [T: std::panic::UnwindSafe] }
use tenlane::AttentionOptions as _;
probe! { AttentionOptions: [Sized] => [fn f(self, causal: bool) -> Self] { Self::causal(self, causal) } }
probe! { AttentionOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { AttentionOptions: [Sized] => [fn f(self, scale: f64) -> Self] { Self::scale(self, scale) } }
probe! { AttentionOptions: [Clone] }
probe! { AttentionOptions: [Default] }
probe! { AttentionOptions: [std::fmt::Debug] }
probe! { AttentionOptions: [Copy] }
probe! { AttentionOptions: [Send] }
probe! { AttentionOptions: [Sync] }
probe! { AttentionOptions: [Unpin] }
probe! { AttentionOptions: [std::panic::RefUnwindSafe] }
probe! { AttentionOptions: [std::panic::UnwindSafe] }
use tenlane::Barrier as _;
probe! { Barrier: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>, parties: usize) -> Result<Self>] { Self::create(ctx, name, parties) } }
probe! { Barrier => [fn f(&self, ctx: &Context) -> Result<()>] { Self::join(self, ctx) } }
probe! { Barrier: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self>] { Self::open(ctx, name) } }
probe! { Barrier => [fn f(&self, ctx: &Context) -> Result<()>] { Self::reset(self, ctx) } }
probe! { Barrier => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<bool>] { Self::wait(self, ctx, timeout) } }
probe! { Barrier: [std::fmt::Debug] }
probe! { Barrier: [Send] }
probe! { Barrier: [Sync] }
probe! { Barrier: [Unpin] }
probe! { Barrier: [std::panic::RefUnwindSafe] }
probe! { Barrier: [std::panic::UnwindSafe] }
use tenlane::Batch as _;
probe! { Batch => [fn f(&self) -> &[usize]] { Self::indices(self) } }
probe! { Batch: [std::fmt::Debug] }
probe! { Batch: [std::ops::Deref] }
probe! { Batch: [std::ops::Deref<Target = Slot>] }
probe! { Batch: [std::ops::DerefMut] }
probe! { Batch: [Send] }
probe! { Batch: [Sync] }
probe! { Batch: [Unpin] }
probe! { Batch: [std::panic::RefUnwindSafe] }
use tenlane::Board as _;
probe! { Board: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>, first: &Bundle, readers: usize, writers: usize) -> Result<Self>] { Self::create(ctx, name, first, readers, writers) } }
probe! { Board => [fn f(&self, ctx: &Context) -> Result<Version>] { Self::latest(self, ctx) } }
probe! { Board => [fn f(&self) -> u64] { Self::latest_number(self) } }
probe! { Board => [fn f(&self, ctx: &Context, after: u64, timeout: impl Timeout) -> Result<Version>] { Self::newer_than(self, ctx, after, timeout) } }
probe! { Board: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self>] { Self::open(ctx, name) } }
probe! { Board => [fn f(&self, ctx: &Context, bundle: &Bundle) -> Result<u64>] { Self::publish(self, ctx, bundle) } }
probe! { Board: [std::fmt::Debug] }
probe! { Board: [Send] }
probe! { Board: [Sync] }
probe! { Board: [Unpin] }
probe! { Board: [std::panic::RefUnwindSafe] }
probe! { Board: [std::panic::UnwindSafe] }
use tenlane::Bundle as _;
probe! { Bundle => [fn f(&mut self, ctx: &Context, name: &str, x: &TensorRef) -> Result<()>] { Self::add(self, ctx, name, x) } }
probe! { Bundle => [fn f(&self) -> *const sys::tl_bundle] { Self::as_raw(self) } }
probe! { Bundle => [fn f(&self, name: &str) -> bool] { Self::contains(self, name) } }
probe! { Bundle: [Sized] => [unsafe fn f(ctx: &Context, raw: *mut sys::tl_bundle) -> Result<Self>] { Self::from_raw(ctx, raw) } }
probe! { Bundle: [Sized] => [fn f(ctx: &Context, tensors: &[(&str, &TensorRef)]) -> Result<Self>] { Self::from_tensors(ctx, tensors) } }
probe! { Bundle => [fn f(&self, name: &str) -> Result<View<'static>>] { Self::get(self, name) } }
probe! { Bundle: [Sized] => [fn f(self) -> *mut sys::tl_bundle] { Self::into_raw(self) } }
probe! { Bundle => [fn f(&self) -> bool] { Self::is_empty(self) } }
probe! { Bundle => [fn f(&self) -> impl Iterator<Item = (&str, &View<'static>)>] { Self::iter(self) } }
probe! { Bundle => [fn f(&self) -> usize] { Self::len(self) } }
probe! { Bundle => [fn f(&self, key: &str) -> Option<&str>] { Self::metadata(self, key) } }
probe! { Bundle => [fn f(&self) -> impl Iterator<Item = &str>] { Self::metadata_keys(self) } }
probe! { Bundle => [fn f(&self) -> impl Iterator<Item = &str>] { Self::names(self) } }
probe! { Bundle: [Sized] => [fn f(ctx: &Context) -> Result<Self>] { Self::new(ctx) } }
probe! { Bundle => [fn f(&mut self, ctx: &Context, key: &str, value: &str) -> Result<()>] { Self::set_metadata(self, ctx, key, value) } }
probe! { Bundle => [fn f(&self) -> impl Iterator<Item = &str>] { Self::skipped(self) } }
probe! { Bundle: [std::fmt::Debug] }
probe! { Bundle: [Send] }
probe! { Bundle: [Sync] }
probe! { Bundle: [Unpin] }
probe! { Bundle: [std::panic::RefUnwindSafe] }
probe! { Bundle: [std::panic::UnwindSafe] }
use tenlane::CategoricalOptions as _;
probe! { CategoricalOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { CategoricalOptions: [Sized] => [fn f(self, top_k: usize) -> Self] { Self::top_k(self, top_k) } }
probe! { CategoricalOptions: [Sized] => [fn f(self, top_p: f64) -> Self] { Self::top_p(self, top_p) } }
probe! { CategoricalOptions: [Clone] }
probe! { CategoricalOptions: [Default] }
probe! { CategoricalOptions: [std::fmt::Debug] }
probe! { CategoricalOptions: [Copy] }
probe! { CategoricalOptions: [Send] }
probe! { CategoricalOptions: [Sync] }
probe! { CategoricalOptions: [Unpin] }
probe! { CategoricalOptions: [std::panic::RefUnwindSafe] }
probe! { CategoricalOptions: [std::panic::UnwindSafe] }
use tenlane::Closeness as _;
const _: () = { fn f(x: &Closeness) -> *const usize { &raw const x.count } };
const _: () = { fn f(x: &Closeness) -> *const usize { &raw const x.different } };
const _: () = { fn f(x: &Closeness) -> *const f64 { &raw const x.worst_actual } };
const _: () = { fn f(x: &Closeness) -> *const f64 { &raw const x.worst_difference } };
const _: () = { fn f(x: &Closeness) -> *const f64 { &raw const x.worst_expected } };
const _: () = { fn f(x: &Closeness) -> *const Option<usize> { &raw const x.worst_index } };
probe! { Closeness => [fn f(&self) -> bool] { Self::is_close(self) } }
probe! { Closeness: [Clone] }
probe! { Closeness: [PartialEq] }
probe! { Closeness: [std::fmt::Debug] }
probe! { Closeness: [std::fmt::Display] }
probe! { Closeness: [Send] }
probe! { Closeness: [Sync] }
probe! { Closeness: [Unpin] }
probe! { Closeness: [std::panic::RefUnwindSafe] }
probe! { Closeness: [std::panic::UnwindSafe] }
use tenlane::Context as _;
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::abs(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::abs_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::abs_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::ceil(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::ceil_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::ceil_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::cos(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::cos_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::cos_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::erf(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::erf_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::erf_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::exp(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::exp_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::exp_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::floor(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::floor_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::floor_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::gelu(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::gelu_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::gelu_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::gelu_tanh(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::gelu_tanh_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::gelu_tanh_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::hard_sigmoid(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::hard_sigmoid_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::hard_sigmoid_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::hard_swish(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::hard_swish_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::hard_swish_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::is_nan(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::is_nan_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, slope: f64) -> Result<Tensor>] { Self::leaky_relu(self, x, slope) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, slope: f64) -> Result<()>] { Self::leaky_relu_assign(self, x, slope) } }
probe! { Context => [fn f(&self, x: &TensorRef, slope: f64, dst: &mut TensorRef) -> Result<()>] { Self::leaky_relu_into(self, x, slope, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::log(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::log_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::log_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::negate(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::negate_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::negate_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::not(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::not_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::not_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::reciprocal(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::reciprocal_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::reciprocal_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::relu(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::relu6(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::relu6_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::relu6_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::relu_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::relu_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::round(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::round_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::round_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::rsqrt(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::rsqrt_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::rsqrt_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::sigmoid(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::sigmoid_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::sigmoid_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::sign(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::sign_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::sign_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::silu(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::silu_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::silu_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::sin(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::sin_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::sin_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::softplus(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::softplus_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::softplus_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::sqrt(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::sqrt_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::sqrt_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::tanh(self, x) } }
probe! { Context => [fn f(&self, x: &mut TensorRef) -> Result<()>] { Self::tanh_assign(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::tanh_into(self, x, dst) } }
probe! { Context => [fn f<T: std::ops::DerefMut<Target = TensorRef>>(&self, parameter: &mut TensorRef, gradient: &TensorRef, state: &mut AdamState<T>, learning_rate: f64, options: &AdamOptions) -> Result<()>] { Self::adam_step::<T>(self, parameter, gradient, state, learning_rate, options) } }
probe! { Context => [fn f(&self, gradients: &mut [&mut TensorRef], max_norm: f64) -> Result<f64>] { Self::clip_gradient_norm(self, gradients, max_norm) } }
probe! { Context => [fn f(&self, parameter: &mut TensorRef, gradient: &TensorRef, velocity: Option<&mut TensorRef>, learning_rate: f64, options: &SgdOptions) -> Result<()>] { Self::sgd_step(self, parameter, gradient, velocity, learning_rate, options) } }
probe! { Context => [fn f(&self, x: &TensorRef, sizes: &[usize]) -> Result<Tensor>] { Self::adaptive_average_pool(self, x, sizes) } }
probe! { Context => [fn f(&self, x: &TensorRef, sizes: &[usize], dst: &mut TensorRef) -> Result<()>] { Self::adaptive_average_pool_into(self, x, sizes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, window: &[usize], options: &PoolingOptions) -> Result<Tensor>] { Self::average_pool(self, x, window, options) } }
probe! { Context => [fn f(&self, x: &TensorRef, window: &[usize], options: &PoolingOptions, dst: &mut TensorRef) -> Result<()>] { Self::average_pool_into(self, x, window, options, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, window: &[usize], options: &PoolingOptions) -> Result<Tensor>] { Self::max_pool(self, x, window, options) } }
probe! { Context => [fn f(&self, x: &TensorRef, window: &[usize], options: &PoolingOptions, dst: &mut TensorRef) -> Result<()>] { Self::max_pool_into(self, x, window, options, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::add(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::add_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::add_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::and(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::and_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::and_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, low: impl Operand, high: impl Operand) -> Result<Tensor>] { Self::clamp(self, x, low, high) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, low: impl Operand, high: impl Operand) -> Result<()>] { Self::clamp_assign(self, x, low, high) } }
probe! { Context => [fn f(&self, x: &TensorRef, low: impl Operand, high: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::clamp_into(self, x, low, high, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::divide(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::divide_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::divide_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::equal(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::equal_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::floor_divide(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::floor_divide_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::floor_divide_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::greater(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::greater_equal(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::greater_equal_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::greater_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::less(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::less_equal(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::less_equal_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::less_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::maximum(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::maximum_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::maximum_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::minimum(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::minimum_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::minimum_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::multiply(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::multiply_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::multiply_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::not_equal(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::not_equal_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::or(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::or_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::or_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::power(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::power_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::power_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::remainder(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::remainder_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::remainder_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::subtract(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::subtract_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::subtract_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, condition: &TensorRef, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::where_(self, condition, a, b) } }
probe! { Context => [fn f(&self, condition: &TensorRef, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::where_into(self, condition, a, b, dst) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand) -> Result<Tensor>] { Self::xor(self, a, b) } }
probe! { Context => [fn f(&self, a: &mut TensorRef, b: impl Operand) -> Result<()>] { Self::xor_assign(self, a, b) } }
probe! { Context => [fn f(&self, a: impl Operand, b: impl Operand, dst: &mut TensorRef) -> Result<()>] { Self::xor_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::all(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::all_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::all_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::all_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::any(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::any_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::any_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::any_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::argmax(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::argmax_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::argmax_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::argmax_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::argmin(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::argmin_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::argmin_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::argmin_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32) -> Result<Tensor>] { Self::cumulative_sum(self, x, axis) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, axis: i32) -> Result<()>] { Self::cumulative_sum_assign(self, x, axis) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, dst: &mut TensorRef) -> Result<()>] { Self::cumulative_sum_into(self, x, axis, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::l1_norm(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::l1_norm_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::l1_norm_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::l1_norm_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::l2_norm(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::l2_norm_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::l2_norm_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::l2_norm_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::log_sum_exp(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::log_sum_exp_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::log_sum_exp_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::log_sum_exp_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::max(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::max_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::max_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::max_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::mean(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::mean_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::mean_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::mean_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::min(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::min_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::min_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::min_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::product(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::product_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::product_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::product_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, correction: f64) -> Result<Tensor>] { Self::standard_deviation(self, x, axes, keep_axes, correction) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, correction: f64, dst: &mut TensorRef) -> Result<()>] { Self::standard_deviation_into(self, x, axes, keep_axes, correction, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool) -> Result<Tensor>] { Self::sum(self, x, axes, keep_axes) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::sum_all(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::sum_all_into(self, x, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, dst: &mut TensorRef) -> Result<()>] { Self::sum_into(self, x, axes, keep_axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, correction: f64) -> Result<Tensor>] { Self::variance(self, x, axes, keep_axes, correction) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], keep_axes: bool, correction: f64, dst: &mut TensorRef) -> Result<()>] { Self::variance_into(self, x, axes, keep_axes, correction, dst) } }
probe! { Context => [fn f(&self, actual: &TensorRef, expected: &TensorRef, tolerance: Tolerance) -> Result<Closeness>] { Self::allclose(self, actual, expected, tolerance) } }
probe! { Context => [fn f<S: Into<Scalar>>(&self, dtype: DType, start: S, stop: S, step: S) -> Result<Tensor>] { Self::arange::<S>(self, dtype, start, stop, step) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Result<Tensor>] { Self::full(self, dtype, shape, value) } }
probe! { Context => [fn f(&self, dtype: DType, rows: usize, columns: usize) -> Result<Tensor>] { Self::identity(self, dtype, rows, columns) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize]) -> Result<Tensor>] { Self::zeros(self, dtype, shape) } }
probe! { Context => [fn f(&self) -> *mut sys::tl_context] { Self::as_raw(self) } }
probe! { Context => [fn f(&self, status: sys::tl_status) -> Result<()>] { Self::check(self, status) } }
probe! { Context => [fn f(&self) -> Vec<usize>] { Self::cpus(self) } }
probe! { Context => [fn f(&self) -> Result<()>] { Self::empty_cache(self) } }
probe! { Context: [Sized] => [unsafe fn f(raw: *mut sys::tl_context) -> Self] { Self::from_raw(raw) } }
probe! { Context: [Sized] => [fn f(self) -> *mut sys::tl_context] { Self::into_raw(self) } }
probe! { Context: [Sized] => [fn f() -> Result<Self>] { Self::new() } }
probe! { Context => [fn f(&self, cpus: &[usize]) -> Result<()>] { Self::pin_calling_thread(self, cpus) } }
probe! { Context => [fn f(&self) -> &Runtime] { Self::runtime(self) } }
probe! { Context => [fn f(&self, seed: u64, stream: u64) -> Result<()>] { Self::seed(self, seed, stream) } }
probe! { Context => [fn f(&self, cpus: &[usize]) -> Result<()>] { Self::set_cpus(self, cpus) } }
probe! { Context => [fn f(&self, threads: usize) -> Result<()>] { Self::set_threads(self, threads) } }
probe! { Context => [fn f(&self) -> usize] { Self::threads(self) } }
probe! { Context => [fn f<'a, T: AtomicValue>(&'a self, tensor: &'a SharedTensor, index: usize) -> Atomic<'a, T>] { Self::atomic::<T>(self, tensor, index) } }
probe! { Context => [fn f(&self, src: &TensorRef, dst: &SharedTensor) -> Result<()>] { Self::atomic_accumulate(self, src, dst) } }
probe! { Context => [fn f(&self, query: &TensorRef, key: &TensorRef, value: &TensorRef, mask: Option<&TensorRef>, options: &AttentionOptions) -> Result<Tensor>] { Self::attention(self, query, key, value, mask, options) } }
probe! { Context => [fn f(&self, query: &TensorRef, key: &TensorRef, value: &TensorRef, key_cache: &mut TensorRef, value_cache: &mut TensorRef, position: usize, mask: Option<&TensorRef>, options: &AttentionOptions) -> Result<Tensor>] { Self::attention_cached(self, query, key, value, key_cache, value_cache, position, mask, options) } }
probe! { Context => [fn f(&self, query: &TensorRef, key: &TensorRef, value: &TensorRef, key_cache: &mut TensorRef, value_cache: &mut TensorRef, position: usize, mask: Option<&TensorRef>, options: &AttentionOptions, dst: &mut TensorRef) -> Result<()>] { Self::attention_cached_into(self, query, key, value, key_cache, value_cache, position, mask, options, dst) } }
probe! { Context => [fn f(&self, query: &TensorRef, key: &TensorRef, value: &TensorRef, mask: Option<&TensorRef>, options: &AttentionOptions, dst: &mut TensorRef) -> Result<()>] { Self::attention_into(self, query, key, value, mask, options, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, cosines: &TensorRef, sines: &TensorRef, pairs: RotaryPairs) -> Result<Tensor>] { Self::rotary(self, x, cosines, sines, pairs) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, cosines: &TensorRef, sines: &TensorRef, pairs: RotaryPairs) -> Result<()>] { Self::rotary_assign(self, x, cosines, sines, pairs) } }
probe! { Context => [fn f(&self, x: &TensorRef, cosines: &TensorRef, sines: &TensorRef, pairs: RotaryPairs, dst: &mut TensorRef) -> Result<()>] { Self::rotary_into(self, x, cosines, sines, pairs, dst) } }
probe! { Context => [fn f(&self, dtype: DType, positions: usize, pairs: usize, base: f64) -> Result<(Tensor, Tensor)>] { Self::rotary_tables(self, dtype, positions, pairs, base) } }
probe! { Context => [fn f(&self, x: &TensorRef, mean: &TensorRef, variance: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, eps: f64) -> Result<Tensor>] { Self::batch_norm(self, x, mean, variance, weight, bias, eps) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, mean: &TensorRef, variance: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, eps: f64) -> Result<()>] { Self::batch_norm_assign(self, x, mean, variance, weight, bias, eps) } }
probe! { Context => [fn f(&self, x: &TensorRef, mean: &TensorRef, variance: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, eps: f64, dst: &mut TensorRef) -> Result<()>] { Self::batch_norm_into(self, x, mean, variance, weight, bias, eps, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, groups: usize, eps: f64) -> Result<Tensor>] { Self::group_norm(self, x, weight, bias, groups, eps) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, groups: usize, eps: f64) -> Result<()>] { Self::group_norm_assign(self, x, weight, bias, groups, eps) } }
probe! { Context => [fn f(&self, x: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, groups: usize, eps: f64, dst: &mut TensorRef) -> Result<()>] { Self::group_norm_into(self, x, weight, bias, groups, eps, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, eps: f64) -> Result<Tensor>] { Self::l2_normalize(self, x, axis, eps) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, axis: i32, eps: f64) -> Result<()>] { Self::l2_normalize_assign(self, x, axis, eps) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, eps: f64, dst: &mut TensorRef) -> Result<()>] { Self::l2_normalize_into(self, x, axis, eps, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, axis_count: usize, eps: f64) -> Result<Tensor>] { Self::layer_norm(self, x, weight, bias, axis_count, eps) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, axis_count: usize, eps: f64) -> Result<()>] { Self::layer_norm_assign(self, x, weight, bias, axis_count, eps) } }
probe! { Context => [fn f(&self, x: &TensorRef, weight: Option<&TensorRef>, bias: Option<&TensorRef>, axis_count: usize, eps: f64, dst: &mut TensorRef) -> Result<()>] { Self::layer_norm_into(self, x, weight, bias, axis_count, eps, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32) -> Result<Tensor>] { Self::log_softmax(self, x, axis) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, axis: i32) -> Result<()>] { Self::log_softmax_assign(self, x, axis) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, dst: &mut TensorRef) -> Result<()>] { Self::log_softmax_into(self, x, axis, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, weight: Option<&TensorRef>, axis_count: usize, eps: f64) -> Result<Tensor>] { Self::rms_norm(self, x, weight, axis_count, eps) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, weight: Option<&TensorRef>, axis_count: usize, eps: f64) -> Result<()>] { Self::rms_norm_assign(self, x, weight, axis_count, eps) } }
probe! { Context => [fn f(&self, x: &TensorRef, weight: Option<&TensorRef>, axis_count: usize, eps: f64, dst: &mut TensorRef) -> Result<()>] { Self::rms_norm_into(self, x, weight, axis_count, eps, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32) -> Result<Tensor>] { Self::softmax(self, x, axis) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, axis: i32) -> Result<()>] { Self::softmax_assign(self, x, axis) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, dst: &mut TensorRef) -> Result<()>] { Self::softmax_into(self, x, axis, dst) } }
probe! { Context => [fn f<'a, T: Element>(&self, shape: &[usize], data: &'a [T]) -> Result<View<'a>>] { Self::borrow::<T>(self, shape, data) } }
probe! { Context => [fn f<'a, T: Number>(&self, shape: &[usize], data: &'a mut [T]) -> Result<ViewMut<'a>>] { Self::borrow_mut::<T>(self, shape, data) } }
probe! { Context => [fn f<T: Element>(&self, x: &TensorRef) -> Result<T>] { Self::item::<T>(self, x) } }
probe! { Context => [fn f<T: Element>(&self, shape: &[usize], data: &[T]) -> Result<Tensor>] { Self::tensor::<T>(self, shape, data) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor>] { Self::tensor_from_bytes(self, dtype, shape, bytes) } }
probe! { Context => [fn f<T: Number>(&self, shape: &[usize], data: Vec<T>) -> Result<Tensor>] { Self::tensor_from_vec::<T>(self, shape, data) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Vec<u8>>] { Self::to_bytes(self, x) } }
probe! { Context => [fn f<T: Element>(&self, x: &TensorRef) -> Result<Vec<T>>] { Self::to_vec::<T>(self, x) } }
#[cfg(feature = "ndarray")] probe! { Context => [fn f<'a, T: Element, D: ndarray::Dimension>(&self, array: ndarray::ArrayView<'a, T, D>) -> Result<View<'a>>] { Self::borrow_array::<T, D>(self, array) } }
#[cfg(feature = "ndarray")] probe! { Context => [fn f<'a, T: Number, D: ndarray::Dimension>(&self, array: ndarray::ArrayViewMut<'a, T, D>) -> Result<ViewMut<'a>>] { Self::borrow_array_mut::<T, D>(self, array) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, shape: &[usize]) -> Result<<X as Viewable>::ReadOnly>] { Self::broadcast::<X>(self, x, shape) } }
probe! { Context => [fn f<X: Viewable, const N: usize>(&self, x: X, axis: i32) -> Result<[<X as Viewable>::Output; N]>] { Self::chunks::<X, N>(self, x, axis) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, axes: &[i32]) -> Result<<X as Viewable>::Output>] { Self::permute::<X>(self, x, axes) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, shape: &[usize]) -> Result<<X as Viewable>::Output>] { Self::reshape::<X>(self, x, shape) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, axis: i32, index: impl Position) -> Result<<X as Viewable>::Output>] { Self::select::<X>(self, x, axis, index) } }
probe! { Context => [fn f<X: Viewable, P: Position>(&self, x: X, axis: i32, range: impl std::ops::RangeBounds<P>) -> Result<<X as Viewable>::Output>] { Self::slice::<X, P>(self, x, axis, range) } }
probe! { Context => [fn f<X: Viewable, P: Position>(&self, x: X, axis: i32, range: impl std::ops::RangeBounds<P>, step: usize) -> Result<<X as Viewable>::Output>] { Self::slice_by::<X, P>(self, x, axis, range, step) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, sizes: &[usize], axis: i32) -> Result<Vec<<X as Viewable>::Output>>] { Self::split::<X>(self, x, sizes, axis) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, axis: i32) -> Result<<X as Viewable>::Output>] { Self::squeeze::<X>(self, x, axis) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, axis_a: i32, axis_b: i32) -> Result<<X as Viewable>::Output>] { Self::transpose::<X>(self, x, axis_a, axis_b) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, axis: i32) -> Result<<X as Viewable>::Output>] { Self::unsqueeze::<X>(self, x, axis) } }
probe! { Context => [fn f<X: Viewable>(&self, x: X, shape: &[usize]) -> Result<<X as Viewable>::Output>] { Self::view::<X>(self, x, shape) } }
probe! { Context => [fn f(&self, x: &TensorRef, dtype: DType) -> Result<Tensor>] { Self::cast(self, x, dtype) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::channels_last(self, x) } }
probe! { Context => [fn f(&self, x: &TensorRef) -> Result<Tensor>] { Self::contiguous(self, x) } }
probe! { Context => [fn f(&self, src: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::copy(self, src, dst) } }
probe! { Context => [fn f(&self, value: impl Into<Scalar>, dst: &mut TensorRef) -> Result<()>] { Self::fill(self, value, dst) } }
probe! { Context => [fn f(&self, tensors: &[&TensorRef], axis: i32) -> Result<Tensor>] { Self::concatenate(self, tensors, axis) } }
probe! { Context => [fn f(&self, tensors: &[&TensorRef], axis: i32, dst: &mut TensorRef) -> Result<()>] { Self::concatenate_into(self, tensors, axis, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32]) -> Result<Tensor>] { Self::flip(self, x, axes) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, axes: &[i32]) -> Result<()>] { Self::flip_assign(self, x, axes) } }
probe! { Context => [fn f(&self, x: &TensorRef, axes: &[i32], dst: &mut TensorRef) -> Result<()>] { Self::flip_into(self, x, axes, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, diagonal: i64) -> Result<Tensor>] { Self::lower_triangle(self, x, diagonal) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, diagonal: i64) -> Result<()>] { Self::lower_triangle_assign(self, x, diagonal) } }
probe! { Context => [fn f(&self, x: &TensorRef, diagonal: i64, dst: &mut TensorRef) -> Result<()>] { Self::lower_triangle_into(self, x, diagonal, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, padding: &[i64], mode: PadMode) -> Result<Tensor>] { Self::pad(self, x, padding, mode) } }
probe! { Context => [fn f(&self, x: &TensorRef, padding: &[i64], mode: PadMode, dst: &mut TensorRef) -> Result<()>] { Self::pad_into(self, x, padding, mode, dst) } }
probe! { Context => [fn f(&self, tensors: &[&TensorRef], axis: i32) -> Result<Tensor>] { Self::stack(self, tensors, axis) } }
probe! { Context => [fn f(&self, tensors: &[&TensorRef], axis: i32, dst: &mut TensorRef) -> Result<()>] { Self::stack_into(self, tensors, axis, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, diagonal: i64) -> Result<Tensor>] { Self::upper_triangle(self, x, diagonal) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, diagonal: i64) -> Result<()>] { Self::upper_triangle_assign(self, x, diagonal) } }
probe! { Context => [fn f(&self, x: &TensorRef, diagonal: i64, dst: &mut TensorRef) -> Result<()>] { Self::upper_triangle_into(self, x, diagonal, dst) } }
probe! { Context => [fn f<'n>(&self, name: impl Into<SharedName<'n>>, dtype: DType, shape: &[usize]) -> Result<SharedTensor>] { Self::create_shared(self, name, dtype, shape) } }
probe! { Context => [fn f<'n>(&self, name: impl Into<SharedName<'n>>) -> Result<Bundle>] { Self::open_bundle(self, name) } }
probe! { Context => [fn f<'n>(&self, name: impl Into<SharedName<'n>>) -> Result<SharedTensor>] { Self::open_shared(self, name) } }
probe! { Context => [fn f<'n>(&self, name: impl Into<SharedName<'n>>, x: &TensorRef) -> Result<SharedTensor>] { Self::share(self, name, x) } }
probe! { Context => [fn f<'n>(&self, name: impl Into<SharedName<'n>>, bundle: &Bundle) -> Result<Bundle>] { Self::share_bundle(self, name, bundle) } }
probe! { Context => [fn f(&self, name: &str) -> Result<()>] { Self::unlink_shared(self, name) } }
probe! { Context => [fn f(&self, table: &TensorRef, indices: &TensorRef) -> Result<Tensor>] { Self::embedding(self, table, indices) } }
probe! { Context => [fn f(&self, table: &TensorRef, indices: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::embedding_into(self, table, indices, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, indices: &TensorRef) -> Result<Tensor>] { Self::gather(self, x, axis, indices) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, indices: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::gather_into(self, x, axis, indices, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, indices: &TensorRef) -> Result<Tensor>] { Self::index_select(self, x, axis, indices) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, indices: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::index_select_into(self, x, axis, indices, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef) -> Result<Tensor>] { Self::scatter_add(self, x, axis, indices, source) } }
probe! { Context => [fn f(&self, x: &mut TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef) -> Result<()>] { Self::scatter_add_assign(self, x, axis, indices, source) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, indices: &TensorRef, source: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::scatter_add_into(self, x, axis, indices, source, dst) } }
probe! { Context => [fn f(&self, x: impl Exportable) -> Result<std::ptr::NonNull<sys::DLManagedTensorVersioned>>] { Self::export_dlpack(self, x) } }
probe! { Context => [fn f(&self, x: impl Exportable) -> Result<std::ptr::NonNull<sys::DLManagedTensor>>] { Self::export_dlpack_legacy(self, x) } }
probe! { Context => [unsafe fn f(&self, managed: std::ptr::NonNull<sys::DLManagedTensorVersioned>) -> Result<SharedTensor>] { Self::import_dlpack(self, managed) } }
probe! { Context => [unsafe fn f(&self, managed: std::ptr::NonNull<sys::DLManagedTensor>) -> Result<SharedTensor>] { Self::import_dlpack_legacy(self, managed) } }
probe! { Context => [fn f(&self, alpha: f64, a: &TensorRef, b: &TensorRef, beta: f64, c: Option<&TensorRef>) -> Result<Tensor>] { Self::gemm(self, alpha, a, b, beta, c) } }
probe! { Context => [fn f(&self, alpha: f64, a: &TensorRef, b: &TensorRef, beta: f64, c: &mut TensorRef) -> Result<()>] { Self::gemm_assign(self, alpha, a, b, beta, c) } }
probe! { Context => [fn f(&self, alpha: f64, a: &TensorRef, b: &TensorRef, beta: f64, c: Option<&TensorRef>, dst: &mut TensorRef) -> Result<()>] { Self::gemm_into(self, alpha, a, b, beta, c, dst) } }
probe! { Context => [fn f(&self, a: &TensorRef, b: &TensorRef) -> Result<Tensor>] { Self::matmul(self, a, b) } }
probe! { Context => [fn f(&self, a: &TensorRef, b: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::matmul_into(self, a, b, dst) } }
probe! { Context => [fn f(&self, name: &str) -> Result<SegmentInfo>] { Self::inspect_shared(self, name) } }
probe! { Context => [fn f(&self, namespaces: Namespaces) -> Result<Vec<SegmentInfo>>] { Self::list_shared(self, namespaces) } }
probe! { Context => [fn f(&self, namespaces: Namespaces) -> Result<Vec<SegmentInfo>>] { Self::sweep_shared(self, namespaces) } }
probe! { Context => [fn f(&self, path: impl AsRef<std::path::Path>) -> Result<Bundle>] { Self::load_bundle(self, path) } }
probe! { Context => [fn f(&self, path: impl AsRef<std::path::Path>) -> Result<Tensor>] { Self::load_npy(self, path) } }
probe! { Context => [unsafe fn f(&self, path: impl AsRef<std::path::Path>) -> Result<Bundle>] { Self::map_bundle(self, path) } }
probe! { Context => [unsafe fn f(&self, path: impl AsRef<std::path::Path>) -> Result<View<'static>>] { Self::map_npy(self, path) } }
probe! { Context => [fn f(&self, bundle: &Bundle, path: impl AsRef<std::path::Path>) -> Result<()>] { Self::save_bundle(self, bundle, path) } }
probe! { Context => [fn f(&self, bundle: &Bundle, path: impl AsRef<std::path::Path>, options: &SaveOptions) -> Result<()>] { Self::save_bundle_with(self, bundle, path, options) } }
probe! { Context => [fn f(&self, x: &TensorRef, path: impl AsRef<std::path::Path>) -> Result<()>] { Self::save_npy(self, x, path) } }
probe! { Context => [fn f(&self, x: &TensorRef, path: impl AsRef<std::path::Path>, options: &SaveOptions) -> Result<()>] { Self::save_npy_with(self, x, path, options) } }
probe! { Context => [fn f(&self) -> Profile] { Self::profile(self) } }
probe! { Context => [fn f(&self) -> Result<()>] { Self::start_profile(self) } }
probe! { Context => [fn f(&self) -> Result<()>] { Self::stop_profile(self) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], probability: f64) -> Result<Tensor>] { Self::random_bernoulli(self, dtype, shape, probability) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], probabilities: &TensorRef) -> Result<Tensor>] { Self::random_bernoulli_each(self, dtype, shape, probabilities) } }
probe! { Context => [fn f(&self, probabilities: &TensorRef, dst: &mut TensorRef) -> Result<()>] { Self::random_bernoulli_each_into(self, probabilities, dst) } }
probe! { Context => [fn f(&self, probability: f64, dst: &mut TensorRef) -> Result<()>] { Self::random_bernoulli_into(self, probability, dst) } }
probe! { Context => [fn f(&self, logits: &TensorRef, temperature: f64, options: &CategoricalOptions) -> Result<Tensor>] { Self::random_categorical(self, logits, temperature, options) } }
probe! { Context => [fn f(&self, logits: &TensorRef, temperature: f64, options: &CategoricalOptions, dst: &mut TensorRef) -> Result<()>] { Self::random_categorical_into(self, logits, temperature, options, dst) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], low: i64, high: i64) -> Result<Tensor>] { Self::random_integer(self, dtype, shape, low, high) } }
probe! { Context => [fn f(&self, low: i64, high: i64, dst: &mut TensorRef) -> Result<()>] { Self::random_integer_into(self, low, high, dst) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], mean: f64, deviation: f64) -> Result<Tensor>] { Self::random_normal(self, dtype, shape, mean, deviation) } }
probe! { Context => [fn f(&self, mean: f64, deviation: f64, dst: &mut TensorRef) -> Result<()>] { Self::random_normal_into(self, mean, deviation, dst) } }
probe! { Context => [fn f(&self, count: usize) -> Result<Tensor>] { Self::random_permutation(self, count) } }
probe! { Context => [fn f(&self, dst: &mut TensorRef) -> Result<()>] { Self::random_permutation_into(self, dst) } }
probe! { Context => [fn f(&self, dtype: DType, shape: &[usize], low: f64, high: f64) -> Result<Tensor>] { Self::random_uniform(self, dtype, shape, low, high) } }
probe! { Context => [fn f(&self, low: f64, high: f64, dst: &mut TensorRef) -> Result<()>] { Self::random_uniform_into(self, low, high, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, height: usize, width: usize, mode: ResizeMode, options: &ResizeOptions) -> Result<Tensor>] { Self::resize(self, x, height, width, mode, options) } }
probe! { Context => [fn f(&self, x: &TensorRef, height: usize, width: usize, mode: ResizeMode, options: &ResizeOptions, dst: &mut TensorRef) -> Result<()>] { Self::resize_into(self, x, height, width, mode, options, dst) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, descending: bool) -> Result<(Tensor, Tensor)>] { Self::sort(self, x, axis, descending) } }
probe! { Context => [fn f(&self, x: &TensorRef, axis: i32, descending: bool, values: Option<&mut TensorRef>, indices: Option<&mut TensorRef>) -> Result<()>] { Self::sort_into(self, x, axis, descending, values, indices) } }
probe! { Context => [fn f(&self, x: &TensorRef, k: usize, axis: i32, largest: bool) -> Result<(Tensor, Tensor)>] { Self::top_k(self, x, k, axis, largest) } }
probe! { Context => [fn f(&self, x: &TensorRef, k: usize, axis: i32, largest: bool, values: Option<&mut TensorRef>, indices: Option<&mut TensorRef>) -> Result<()>] { Self::top_k_into(self, x, k, axis, largest, values, indices) } }
probe! { Context: [std::fmt::Debug] }
probe! { Context: [Send] }
probe! { Context: [Unpin] }
probe! { Context: [std::panic::RefUnwindSafe] }
probe! { Context: [std::panic::UnwindSafe] }
use tenlane::ContextBuilder as _;
probe! { ContextBuilder<'_> => [fn f(&self) -> Result<Context>] { Self::build(self) } }
probe! { ContextBuilder<'_>: [Sized] => [fn f(self, bytes: usize) -> Self] { Self::cache_limit(self, bytes) } }
probe! { ContextBuilder<'_>: [Sized] => [fn f(self, cpus: &[usize]) -> Self] { Self::cpus(self, cpus) } }
probe! { ContextBuilder<'_>: [Sized] => [fn f(self, seed: u64) -> Self] { Self::seed(self, seed) } }
probe! { ContextBuilder<'_>: [Sized] => [fn f(self, stream: u64) -> Self] { Self::stream(self, stream) } }
probe! { ContextBuilder<'_>: [Sized] => [fn f(self, threads: usize) -> Self] { Self::threads(self, threads) } }
probe! { ContextBuilder<'r>: [Clone], generic ['r] as ['r] where [] }
probe! { ContextBuilder<'r>: [std::fmt::Debug], generic ['r] as ['r] where [] }
probe! { ContextBuilder<'r>: [Unpin], generic ['r] as ['r] where [] }
probe! { ContextBuilder<'r>: [std::panic::RefUnwindSafe], generic ['r] as ['r] where [] }
probe! { ContextBuilder<'r>: [std::panic::UnwindSafe], generic ['r] as ['r] where [] }
use tenlane::Conv as _;
probe! { Conv => [fn f(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor>] { Self::forward(self, ctx, x) } }
probe! { Conv => [fn f(&self, ctx: &Context, x: &TensorRef, residual: Option<&TensorRef>, dst: &mut TensorRef) -> Result<()>] { Self::forward_into(self, ctx, x, residual, dst) } }
probe! { Conv => [fn f(&self, ctx: &Context, x: &TensorRef, residual: &TensorRef) -> Result<Tensor>] { Self::forward_residual(self, ctx, x, residual) } }
probe! { Conv => [fn f(&self, ctx: &Context, x: &TensorRef, residual: &mut TensorRef) -> Result<()>] { Self::forward_residual_assign(self, ctx, x, residual) } }
probe! { Conv: [Sized] => [fn f(ctx: &Context, weight: &TensorRef, bias: Option<&TensorRef>) -> Result<Self>] { Self::new(ctx, weight, bias) } }
probe! { Conv: [Sized] => [fn f(ctx: &Context, weight: &TensorRef, bias: Option<&TensorRef>, options: &ConvOptions<'_>) -> Result<Self>] { Self::with_options(ctx, weight, bias, options) } }
probe! { Conv: [Sized] => [fn f(ctx: &Context, packed: &TensorRef) -> Result<Self>] { Self::from_packed(ctx, packed) } }
probe! { Conv => [fn f(&self, ctx: &Context) -> Result<View<'static>>] { Self::packed(self, ctx) } }
probe! { Conv: [std::fmt::Debug] }
probe! { Conv: [Send] }
probe! { Conv: [Sync] }
probe! { Conv: [Unpin] }
probe! { Conv: [std::panic::RefUnwindSafe] }
probe! { Conv: [std::panic::UnwindSafe] }
use tenlane::ConvOptions as _;
probe! { ConvOptions<'a>: [Sized] => [fn f(self, activation: Activation) -> Self] { Self::activation(self, activation) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, mean: &'a TensorRef, variance: &'a TensorRef, weight: Option<&'a TensorRef>, bias: Option<&'a TensorRef>, eps: f64) -> Self] { Self::batch_norm(self, mean, variance, weight, bias, eps) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, dilation: impl Pair) -> Self] { Self::dilation(self, dilation) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, groups: usize) -> Self] { Self::groups(self, groups) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, negative_slope: f64) -> Self] { Self::negative_slope(self, negative_slope) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f() -> Self] { Self::new() }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, output_padding: impl Pair) -> Self] { Self::output_padding(self, output_padding) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, padding: impl Pair) -> Self] { Self::padding(self, padding) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, padding_after: impl Pair) -> Self] { Self::padding_after(self, padding_after) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, padding_before: impl Pair) -> Self] { Self::padding_before(self, padding_before) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, stride: impl Pair) -> Self] { Self::stride(self, stride) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, transposed: bool) -> Self] { Self::transposed(self, transposed) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Sized] => [fn f(self, winograd: bool) -> Self] { Self::winograd(self, winograd) }, generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Clone], generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Default], generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [std::fmt::Debug], generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Copy], generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [Unpin], generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [std::panic::RefUnwindSafe], generic ['a] as ['a] where [] }
probe! { ConvOptions<'a>: [std::panic::UnwindSafe], generic ['a] as ['a] where [] }
use tenlane::Epoch as _;
probe! { Epoch<'_>: [Iterator] }
probe! { Epoch<'_>: [Iterator<Item = std::result::Result<Batch, Error>>] }
probe! { Epoch<'a>: [std::fmt::Debug], generic ['a] as ['a] where [] }
probe! { Epoch<'a>: [Send], generic ['a] as ['a] where [] }
probe! { Epoch<'a>: [Unpin], generic ['a] as ['a] where [] }
use tenlane::Error as _;
probe! { Error => [fn f(&self) -> ErrorKind] { Self::kind(self) } }
probe! { Error => [fn f(&self) -> &str] { Self::message(self) } }
probe! { Error: [Sized] => [fn f(kind: ErrorKind, message: impl Into<String>) -> Self] { Self::new(kind, message) } }
probe! { Error => [fn f(&self) -> Option<i32>] { Self::os_error(self) } }
probe! { Error: [Clone] }
probe! { Error: [Eq] }
probe! { Error: [PartialEq] }
probe! { Error: [From<std::io::Error>] }
probe! { Error: [std::error::Error] }
probe! { Error: [std::fmt::Debug] }
probe! { Error: [std::fmt::Display] }
probe! { Error: [Send] }
probe! { Error: [Sync] }
probe! { Error: [Unpin] }
probe! { Error: [std::panic::RefUnwindSafe] }
probe! { Error: [std::panic::UnwindSafe] }
use tenlane::Field as _;
const _: () = { fn f(x: &Field) -> *const DType { &raw const x.dtype } };
const _: () = { fn f(x: &Field) -> *const String { &raw const x.name } };
const _: () = { fn f(x: &Field) -> *const Vec<usize> { &raw const x.shape } };
probe! { Field: [Sized] => [fn f(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Self] { Self::new(name, dtype, shape) } }
probe! { Field: [Clone] }
probe! { Field: [Eq] }
probe! { Field: [PartialEq] }
probe! { Field: [std::fmt::Debug] }
probe! { Field: [Send] }
probe! { Field: [Sync] }
probe! { Field: [Unpin] }
probe! { Field: [std::panic::RefUnwindSafe] }
probe! { Field: [std::panic::UnwindSafe] }
use tenlane::Gru as _;
probe! { Gru => [fn f(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor>] { Self::forward(self, ctx, x) } }
probe! { Gru => [fn f(&self, ctx: &Context, x: &TensorRef, lengths: Option<&TensorRef>, state: &mut RnnState, dst: &mut TensorRef) -> Result<()>] { Self::forward_into(self, ctx, x, lengths, state, dst) } }
probe! { Gru => [fn f(&self, ctx: &Context, x: &TensorRef, lengths: Option<&TensorRef>, state: &mut RnnState) -> Result<Tensor>] { Self::forward_with(self, ctx, x, lengths, state) } }
probe! { Gru: [Sized] => [fn f(ctx: &Context, bundle: &Bundle, prefix: &str, options: &RnnOptions) -> Result<Self>] { Self::from_bundle(ctx, bundle, prefix, options) } }
probe! { Gru: [Sized] => [fn f(ctx: &Context, weights: &[RnnWeights<'_>]) -> Result<Self>] { Self::new(ctx, weights) } }
probe! { Gru: [Sized] => [fn f(ctx: &Context, weights: &[RnnWeights<'_>], options: &RnnOptions) -> Result<Self>] { Self::with_options(ctx, weights, options) } }
probe! { Gru: [Sized] => [fn f(ctx: &Context, packed: &TensorRef) -> Result<Self>] { Self::from_packed(ctx, packed) } }
probe! { Gru => [fn f(&self, ctx: &Context) -> Result<View<'static>>] { Self::packed(self, ctx) } }
probe! { Gru: [std::fmt::Debug] }
probe! { Gru: [Send] }
probe! { Gru: [Sync] }
probe! { Gru: [Unpin] }
probe! { Gru: [std::panic::RefUnwindSafe] }
probe! { Gru: [std::panic::UnwindSafe] }
use tenlane::Guard as _;
probe! { Guard => [fn f(&self) -> bool] { Self::holder_died(self) } }
probe! { Guard: [std::fmt::Debug] }
probe! { Guard: [Send] }
probe! { Guard: [Sync] }
probe! { Guard: [Unpin] }
probe! { Guard: [std::panic::RefUnwindSafe] }
probe! { Guard: [std::panic::UnwindSafe] }
use tenlane::Linear as _;
probe! { Linear => [fn f(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor>] { Self::forward(self, ctx, x) } }
probe! { Linear => [fn f(&self, ctx: &Context, x: &TensorRef, residual: Option<&TensorRef>, dst: &mut TensorRef) -> Result<()>] { Self::forward_into(self, ctx, x, residual, dst) } }
probe! { Linear => [fn f(&self, ctx: &Context, x: &TensorRef, residual: &TensorRef) -> Result<Tensor>] { Self::forward_residual(self, ctx, x, residual) } }
probe! { Linear => [fn f(&self, ctx: &Context, x: &TensorRef, residual: &mut TensorRef) -> Result<()>] { Self::forward_residual_assign(self, ctx, x, residual) } }
probe! { Linear: [Sized] => [fn f(ctx: &Context, weight: &TensorRef, bias: Option<&TensorRef>) -> Result<Self>] { Self::new(ctx, weight, bias) } }
probe! { Linear: [Sized] => [fn f(ctx: &Context, weight: &TensorRef, bias: Option<&TensorRef>, options: &LinearOptions) -> Result<Self>] { Self::with_options(ctx, weight, bias, options) } }
probe! { Linear: [Sized] => [fn f(ctx: &Context, packed: &TensorRef) -> Result<Self>] { Self::from_packed(ctx, packed) } }
probe! { Linear => [fn f(&self, ctx: &Context) -> Result<View<'static>>] { Self::packed(self, ctx) } }
probe! { Linear: [std::fmt::Debug] }
probe! { Linear: [Send] }
probe! { Linear: [Sync] }
probe! { Linear: [Unpin] }
probe! { Linear: [std::panic::RefUnwindSafe] }
probe! { Linear: [std::panic::UnwindSafe] }
use tenlane::LinearOptions as _;
probe! { LinearOptions: [Sized] => [fn f(self, activation: Activation) -> Self] { Self::activation(self, activation) } }
probe! { LinearOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { LinearOptions: [Sized] => [fn f(self, negative_slope: f64) -> Self] { Self::negative_slope(self, negative_slope) } }
probe! { LinearOptions: [Clone] }
probe! { LinearOptions: [Default] }
probe! { LinearOptions: [std::fmt::Debug] }
probe! { LinearOptions: [Copy] }
probe! { LinearOptions: [Send] }
probe! { LinearOptions: [Sync] }
probe! { LinearOptions: [Unpin] }
probe! { LinearOptions: [std::panic::RefUnwindSafe] }
probe! { LinearOptions: [std::panic::UnwindSafe] }
use tenlane::LiveCounts as _;
const _: () = { fn f(x: &LiveCounts) -> *const u64 { &raw const x.bytes } };
const _: () = { fn f(x: &LiveCounts) -> *const u64 { &raw const x.cached_bytes } };
const _: () = { fn f(x: &LiveCounts) -> *const u64 { &raw const x.contexts } };
const _: () = { fn f(x: &LiveCounts) -> *const u64 { &raw const x.objects } };
const _: () = { fn f(x: &LiveCounts) -> *const u64 { &raw const x.peak_bytes } };
const _: () = { fn f(x: &LiveCounts) -> *const u64 { &raw const x.tensors } };
probe! { LiveCounts: [Clone] }
probe! { LiveCounts: [Eq] }
probe! { LiveCounts: [PartialEq] }
probe! { LiveCounts: [std::fmt::Debug] }
probe! { LiveCounts: [Copy] }
probe! { LiveCounts: [Send] }
probe! { LiveCounts: [Sync] }
probe! { LiveCounts: [Unpin] }
probe! { LiveCounts: [std::panic::RefUnwindSafe] }
probe! { LiveCounts: [std::panic::UnwindSafe] }
use tenlane::Loader as _;
probe! { Loader => [fn f(&self) -> usize] { Self::batch_count(self) } }
probe! { Loader => [fn f(&mut self, epoch: u64) -> Epoch<'_>] { Self::epoch(self, epoch) } }
probe! { Loader => [fn f(&self) -> Vec<u32>] { Self::process_ids(self) } }
probe! { Loader: [std::fmt::Debug] }
probe! { Loader: [Send] }
probe! { Loader: [Unpin] }
use tenlane::LoaderBuilder as _;
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, attempts: usize) -> Self] { Self::attempts(self, attempts) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, drop_last: bool) -> Self] { Self::drop_last(self, drop_last) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, held: usize) -> Self] { Self::held(self, held) } }
probe! { LoaderBuilder<'_> => [fn f<F, D, E>(&self, constructor: F, args: impl AsRef<[u8]>) -> Result<Loader> where F: Fn(&Context, &[u8]) -> Result<D, E> + 'static, D: Dataset, E: std::fmt::Display] { Self::on_processes::<F, D, E>(self, constructor, args) } }
probe! { LoaderBuilder<'_> => [fn f(&self, dataset: impl Dataset) -> Result<Loader>] { Self::on_threads(self, dataset) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, pad_shards: bool) -> Self] { Self::pad_shards(self, pad_shards) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, prefetch: usize) -> Self] { Self::prefetch(self, prefetch) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, replacements: usize) -> Self] { Self::replacements(self, replacements) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, seed: u64) -> Self] { Self::seed(self, seed) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, rank: usize, world_size: usize) -> Self] { Self::shard(self, rank, world_size) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, shuffle: bool) -> Self] { Self::shuffle(self, shuffle) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, timeout: impl Timeout) -> Self] { Self::timeout(self, timeout) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, lists: &[&[usize]]) -> Self] { Self::worker_cpus(self, lists) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, threads: usize) -> Self] { Self::worker_threads(self, threads) } }
probe! { LoaderBuilder<'_>: [Sized] => [fn f(self, workers: usize) -> Self] { Self::workers(self, workers) } }
probe! { LoaderBuilder<'r>: [Clone], generic ['r] as ['r] where [] }
probe! { LoaderBuilder<'r>: [std::fmt::Debug], generic ['r] as ['r] where [] }
probe! { LoaderBuilder<'r>: [Unpin], generic ['r] as ['r] where [] }
probe! { LoaderBuilder<'r>: [std::panic::RefUnwindSafe], generic ['r] as ['r] where [] }
probe! { LoaderBuilder<'r>: [std::panic::UnwindSafe], generic ['r] as ['r] where [] }
use tenlane::Lstm as _;
probe! { Lstm => [fn f(&self, ctx: &Context, x: &TensorRef) -> Result<Tensor>] { Self::forward(self, ctx, x) } }
probe! { Lstm => [fn f(&self, ctx: &Context, x: &TensorRef, lengths: Option<&TensorRef>, state: &mut RnnState, dst: &mut TensorRef) -> Result<()>] { Self::forward_into(self, ctx, x, lengths, state, dst) } }
probe! { Lstm => [fn f(&self, ctx: &Context, x: &TensorRef, lengths: Option<&TensorRef>, state: &mut RnnState) -> Result<Tensor>] { Self::forward_with(self, ctx, x, lengths, state) } }
probe! { Lstm: [Sized] => [fn f(ctx: &Context, bundle: &Bundle, prefix: &str, options: &RnnOptions) -> Result<Self>] { Self::from_bundle(ctx, bundle, prefix, options) } }
probe! { Lstm: [Sized] => [fn f(ctx: &Context, weights: &[RnnWeights<'_>]) -> Result<Self>] { Self::new(ctx, weights) } }
probe! { Lstm: [Sized] => [fn f(ctx: &Context, weights: &[RnnWeights<'_>], options: &RnnOptions) -> Result<Self>] { Self::with_options(ctx, weights, options) } }
probe! { Lstm: [Sized] => [fn f(ctx: &Context, packed: &TensorRef) -> Result<Self>] { Self::from_packed(ctx, packed) } }
probe! { Lstm => [fn f(&self, ctx: &Context) -> Result<View<'static>>] { Self::packed(self, ctx) } }
probe! { Lstm: [std::fmt::Debug] }
probe! { Lstm: [Send] }
probe! { Lstm: [Sync] }
probe! { Lstm: [Unpin] }
probe! { Lstm: [std::panic::RefUnwindSafe] }
probe! { Lstm: [std::panic::UnwindSafe] }
use tenlane::Message as _;
probe! { Message: [std::fmt::Debug] }
probe! { Message: [std::ops::Deref] }
probe! { Message: [std::ops::Deref<Target = Slot>] }
probe! { Message: [std::ops::DerefMut] }
probe! { Message: [Send] }
probe! { Message: [Sync] }
probe! { Message: [Unpin] }
probe! { Message: [std::panic::RefUnwindSafe] }
use tenlane::Mutex as _;
probe! { Mutex: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self>] { Self::create(ctx, name) } }
probe! { Mutex => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<Guard>] { Self::lock(self, ctx, timeout) } }
probe! { Mutex: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self>] { Self::open(ctx, name) } }
probe! { Mutex: [std::fmt::Debug] }
probe! { Mutex: [Send] }
probe! { Mutex: [Sync] }
probe! { Mutex: [Unpin] }
probe! { Mutex: [std::panic::RefUnwindSafe] }
probe! { Mutex: [std::panic::UnwindSafe] }
use tenlane::PoolingOptions as _;
probe! { PoolingOptions: [Sized] => [fn f(self, ceil_mode: bool) -> Self] { Self::ceil_mode(self, ceil_mode) } }
probe! { PoolingOptions: [Sized] => [fn f(self, dilation: impl Pair) -> Self] { Self::dilation(self, dilation) } }
probe! { PoolingOptions: [Sized] => [fn f(self, exclude_padding: bool) -> Self] { Self::exclude_padding(self, exclude_padding) } }
probe! { PoolingOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { PoolingOptions: [Sized] => [fn f(self, padding: impl Pair) -> Self] { Self::padding(self, padding) } }
probe! { PoolingOptions: [Sized] => [fn f(self, stride: impl Pair) -> Self] { Self::stride(self, stride) } }
probe! { PoolingOptions: [Clone] }
probe! { PoolingOptions: [Default] }
probe! { PoolingOptions: [std::fmt::Debug] }
probe! { PoolingOptions: [Copy] }
probe! { PoolingOptions: [Send] }
probe! { PoolingOptions: [Sync] }
probe! { PoolingOptions: [Unpin] }
probe! { PoolingOptions: [std::panic::RefUnwindSafe] }
probe! { PoolingOptions: [std::panic::UnwindSafe] }
use tenlane::Profile as _;
probe! { Profile => [fn f(&self) -> &[ProfileEntry]] { Self::entries(self) } }
probe! { Profile => [fn f(&self) -> std::time::Duration] { Self::total(self) } }
probe! { Profile: [Clone] }
probe! { Profile: [PartialEq] }
probe! { Profile: [std::fmt::Debug] }
probe! { Profile: [std::fmt::Display] }
probe! { Profile: [Send] }
probe! { Profile: [Sync] }
probe! { Profile: [Unpin] }
probe! { Profile: [std::panic::RefUnwindSafe] }
probe! { Profile: [std::panic::UnwindSafe] }
use tenlane::ProfileEntry as _;
const _: () = { fn f(x: &ProfileEntry) -> *const u64 { &raw const x.calls } };
const _: () = { fn f(x: &ProfileEntry) -> *const f64 { &raw const x.flops } };
const _: () = { fn f(x: &ProfileEntry) -> *const &'static str { &raw const x.operation } };
const _: () = { fn f(x: &ProfileEntry) -> *const std::time::Duration { &raw const x.time } };
probe! { ProfileEntry: [Clone] }
probe! { ProfileEntry: [PartialEq] }
probe! { ProfileEntry: [std::fmt::Debug] }
probe! { ProfileEntry: [Copy] }
probe! { ProfileEntry: [Send] }
probe! { ProfileEntry: [Sync] }
probe! { ProfileEntry: [Unpin] }
probe! { ProfileEntry: [std::panic::RefUnwindSafe] }
probe! { ProfileEntry: [std::panic::UnwindSafe] }
use tenlane::Queue as _;
probe! { Queue => [fn f(&self, ctx: &Context) -> Result<()>] { Self::close(self, ctx) } }
probe! { Queue => [fn f(&self, ctx: &Context) -> Result<QueueCounts>] { Self::counts(self, ctx) } }
probe! { Queue: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>, fields: &[Field], slots: usize) -> Result<Self>] { Self::create(ctx, name, fields, slots) } }
probe! { Queue => [fn f(&self, ctx: &Context, consumers: usize) -> Result<()>] { Self::expect_consumers(self, ctx, consumers) } }
probe! { Queue => [fn f(&self, ctx: &Context, producers: usize) -> Result<()>] { Self::expect_producers(self, ctx, producers) } }
probe! { Queue => [fn f(&self, ctx: &Context, role: QueueRole) -> Result<()>] { Self::join(self, ctx, role) } }
probe! { Queue: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self>] { Self::open(ctx, name) } }
probe! { Queue => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<Message>] { Self::pop(self, ctx, timeout) } }
probe! { Queue => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<Reservation>] { Self::reserve(self, ctx, timeout) } }
probe! { Queue: [std::fmt::Debug] }
probe! { Queue: [Send] }
probe! { Queue: [Sync] }
probe! { Queue: [Unpin] }
probe! { Queue: [std::panic::RefUnwindSafe] }
probe! { Queue: [std::panic::UnwindSafe] }
use tenlane::QueueCounts as _;
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.abandoned } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.consumers } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.lost } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.producers } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.reading } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.ready } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.slots } };
const _: () = { fn f(x: &QueueCounts) -> *const u64 { &raw const x.writing } };
probe! { QueueCounts: [Clone] }
probe! { QueueCounts: [Eq] }
probe! { QueueCounts: [PartialEq] }
probe! { QueueCounts: [std::fmt::Debug] }
probe! { QueueCounts: [Copy] }
probe! { QueueCounts: [Send] }
probe! { QueueCounts: [Sync] }
probe! { QueueCounts: [Unpin] }
probe! { QueueCounts: [std::panic::RefUnwindSafe] }
probe! { QueueCounts: [std::panic::UnwindSafe] }
use tenlane::Reservation as _;
probe! { Reservation: [Sized] => [fn f(self, ctx: &Context) -> Result<()>] { Self::commit(self, ctx) } }
probe! { Reservation: [Sized] => [fn f(self, ctx: &Context, error: impl std::fmt::Display) -> Result<()>] { Self::commit_error(self, ctx, error) } }
probe! { Reservation: [std::fmt::Debug] }
probe! { Reservation: [std::ops::Deref] }
probe! { Reservation: [std::ops::Deref<Target = Slot>] }
probe! { Reservation: [std::ops::DerefMut] }
probe! { Reservation: [Send] }
probe! { Reservation: [Sync] }
probe! { Reservation: [Unpin] }
probe! { Reservation: [std::panic::RefUnwindSafe] }
use tenlane::ResizeOptions as _;
probe! { ResizeOptions: [Sized] => [fn f(self, align_corners: bool) -> Self] { Self::align_corners(self, align_corners) } }
probe! { ResizeOptions: [Sized] => [fn f(self, antialias: bool) -> Self] { Self::antialias(self, antialias) } }
probe! { ResizeOptions: [Sized] => [fn f(self, height_scale: f64) -> Self] { Self::height_scale(self, height_scale) } }
probe! { ResizeOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { ResizeOptions: [Sized] => [fn f(self, width_scale: f64) -> Self] { Self::width_scale(self, width_scale) } }
probe! { ResizeOptions: [Clone] }
probe! { ResizeOptions: [Default] }
probe! { ResizeOptions: [std::fmt::Debug] }
probe! { ResizeOptions: [Copy] }
probe! { ResizeOptions: [Send] }
probe! { ResizeOptions: [Sync] }
probe! { ResizeOptions: [Unpin] }
probe! { ResizeOptions: [std::panic::RefUnwindSafe] }
probe! { ResizeOptions: [std::panic::UnwindSafe] }
use tenlane::RnnOptions as _;
probe! { RnnOptions: [Sized] => [fn f(self, batch_first: bool) -> Self] { Self::batch_first(self, batch_first) } }
probe! { RnnOptions: [Sized] => [fn f(self, bidirectional: bool) -> Self] { Self::bidirectional(self, bidirectional) } }
probe! { RnnOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { RnnOptions: [Clone] }
probe! { RnnOptions: [Default] }
probe! { RnnOptions: [std::fmt::Debug] }
probe! { RnnOptions: [Copy] }
probe! { RnnOptions: [Send] }
probe! { RnnOptions: [Sync] }
probe! { RnnOptions: [Unpin] }
probe! { RnnOptions: [std::panic::RefUnwindSafe] }
probe! { RnnOptions: [std::panic::UnwindSafe] }
use tenlane::RnnState as _;
const _: () = { fn f(x: &RnnState) -> *const Option<Tensor> { &raw const x.cell } };
const _: () = { fn f(x: &RnnState) -> *const Option<Tensor> { &raw const x.hidden } };
probe! { RnnState: [Sized] => [fn f(hidden: Tensor, cell: Option<Tensor>) -> Self] { Self::new(hidden, cell) } }
probe! { RnnState: [Default] }
probe! { RnnState: [std::fmt::Debug] }
probe! { RnnState: [Send] }
probe! { RnnState: [Sync] }
probe! { RnnState: [Unpin] }
probe! { RnnState: [std::panic::RefUnwindSafe] }
probe! { RnnState: [std::panic::UnwindSafe] }
use tenlane::RnnWeights as _;
const _: () = { fn f<'a>(x: &RnnWeights<'a>) -> *const Option<&'a TensorRef> { &raw const x.bias_hh } };
const _: () = { fn f<'a>(x: &RnnWeights<'a>) -> *const Option<&'a TensorRef> { &raw const x.bias_ih } };
const _: () = { fn f<'a>(x: &RnnWeights<'a>) -> *const &'a TensorRef { &raw const x.weight_hh } };
const _: () = { fn f<'a>(x: &RnnWeights<'a>) -> *const &'a TensorRef { &raw const x.weight_ih } };
probe! { RnnWeights<'a>: [Sized] => [fn f(weight_ih: &'a TensorRef, weight_hh: &'a TensorRef, bias_ih: Option<&'a TensorRef>, bias_hh: Option<&'a TensorRef>) -> Self] { Self::new(weight_ih, weight_hh, bias_ih, bias_hh) }, generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [Clone], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [std::fmt::Debug], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [Copy], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [Send], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [Sync], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [Unpin], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [std::panic::RefUnwindSafe], generic ['a] as ['a] where [] }
probe! { RnnWeights<'a>: [std::panic::UnwindSafe], generic ['a] as ['a] where [] }
use tenlane::Runtime as _;
probe! { Runtime => [fn f(&self) -> *mut sys::tl_runtime] { Self::as_raw(self) } }
probe! { Runtime => [fn f() -> RuntimeBuilder] { Self::builder() } }
probe! { Runtime: [Sized] => [unsafe fn f(raw: *mut sys::tl_runtime) -> Self] { Self::from_raw(raw) } }
probe! { Runtime: [Sized] => [fn f(self) -> *mut sys::tl_runtime] { Self::into_raw(self) } }
probe! { Runtime => [fn f(&self) -> Isa] { Self::isa(self) } }
probe! { Runtime: [Sized] => [fn f() -> Result<Self>] { Self::isolated() } }
probe! { Runtime => [fn f(&self) -> &str] { Self::kernels(self) } }
probe! { Runtime => [fn f(&self) -> LiveCounts] { Self::live_counts(self) } }
probe! { Runtime => [fn f(&self) -> &str] { Self::namespace(self) } }
probe! { Runtime: [Sized] => [fn f() -> Result<Self>] { Self::new() } }
probe! { Runtime => [fn f(&self) -> &std::path::Path] { Self::shared_directory(self) } }
probe! { Runtime => [fn f(&self) -> bool] { Self::uses_blis(self) } }
probe! { Runtime => [fn f(&self) -> ContextBuilder<'_>] { Self::context(self) } }
probe! { Runtime => [fn f(&self, batch_size: usize) -> LoaderBuilder<'_>] { Self::loader(self, batch_size) } }
probe! { Runtime => [fn f<F, T, E>(&self, _function: F) -> worker::WorkerBuilder<'_> where F: Fn(&Context, &[u8]) -> Result<T, E> + 'static, T: worker::Output, E: std::fmt::Display] { Self::worker::<F, T, E>(self, _function) } }
probe! { Runtime: [std::fmt::Debug] }
probe! { Runtime: [Send] }
probe! { Runtime: [Sync] }
probe! { Runtime: [Unpin] }
probe! { Runtime: [std::panic::RefUnwindSafe] }
probe! { Runtime: [std::panic::UnwindSafe] }
use tenlane::RuntimeBuilder as _;
probe! { RuntimeBuilder: [Sized] => [fn f<A: std::alloc::GlobalAlloc + Sync>(self, allocator: &'static A) -> Self] { Self::allocator::<A>(self, allocator) } }
probe! { RuntimeBuilder: [Sized] => [fn f(self, blis: bool) -> Self] { Self::blis(self, blis) } }
probe! { RuntimeBuilder => [fn f(&self) -> Result<Runtime>] { Self::build(self) } }
probe! { RuntimeBuilder: [Sized] => [fn f(self, isolated: bool) -> Self] { Self::isolated(self, isolated) } }
probe! { RuntimeBuilder: [Sized] => [fn f(self, isa: Isa) -> Self] { Self::max_isa(self, isa) } }
probe! { RuntimeBuilder: [Sized] => [fn f(self, bytes: usize) -> Self] { Self::memory_limit(self, bytes) } }
probe! { RuntimeBuilder: [Sized] => [fn f(self, namespace: impl Into<String>) -> Self] { Self::namespace(self, namespace) } }
probe! { RuntimeBuilder: [Sized] => [fn f(self, directory: impl Into<std::path::PathBuf>) -> Self] { Self::shared_directory(self, directory) } }
probe! { RuntimeBuilder: [Clone] }
probe! { RuntimeBuilder: [Default] }
probe! { RuntimeBuilder: [std::fmt::Debug] }
probe! { RuntimeBuilder: [Unpin] }
probe! { RuntimeBuilder: [std::panic::RefUnwindSafe] }
probe! { RuntimeBuilder: [std::panic::UnwindSafe] }
use tenlane::SaveOptions as _;
probe! { SaveOptions: [Sized] => [fn f(self, exclusive: bool) -> Self] { Self::exclusive(self, exclusive) } }
probe! { SaveOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { SaveOptions: [Clone] }
probe! { SaveOptions: [Default] }
probe! { SaveOptions: [std::fmt::Debug] }
probe! { SaveOptions: [Copy] }
probe! { SaveOptions: [Send] }
probe! { SaveOptions: [Sync] }
probe! { SaveOptions: [Unpin] }
probe! { SaveOptions: [std::panic::RefUnwindSafe] }
probe! { SaveOptions: [std::panic::UnwindSafe] }
use tenlane::SegmentInfo as _;
const _: () = { fn f(x: &SegmentInfo) -> *const u64 { &raw const x.bytes } };
const _: () = { fn f(x: &SegmentInfo) -> *const u64 { &raw const x.capacity } };
const _: () = { fn f(x: &SegmentInfo) -> *const std::time::SystemTime { &raw const x.created_at } };
const _: () = { fn f(x: &SegmentInfo) -> *const u32 { &raw const x.creator } };
const _: () = { fn f(x: &SegmentInfo) -> *const Vec<Field> { &raw const x.fields } };
const _: () = { fn f(x: &SegmentInfo) -> *const String { &raw const x.file } };
const _: () = { fn f(x: &SegmentInfo) -> *const u32 { &raw const x.format_version } };
const _: () = { fn f(x: &SegmentInfo) -> *const Option<SegmentKind> { &raw const x.kind } };
const _: () = { fn f(x: &SegmentInfo) -> *const String { &raw const x.name } };
const _: () = { fn f(x: &SegmentInfo) -> *const String { &raw const x.namespace } };
const _: () = { fn f(x: &SegmentInfo) -> *const SegmentState { &raw const x.state } };
probe! { SegmentInfo: [Clone] }
probe! { SegmentInfo: [Eq] }
probe! { SegmentInfo: [PartialEq] }
probe! { SegmentInfo: [std::fmt::Debug] }
probe! { SegmentInfo: [Send] }
probe! { SegmentInfo: [Sync] }
probe! { SegmentInfo: [Unpin] }
probe! { SegmentInfo: [std::panic::RefUnwindSafe] }
probe! { SegmentInfo: [std::panic::UnwindSafe] }
use tenlane::Semaphore as _;
probe! { Semaphore => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<Guard>] { Self::acquire(self, ctx, timeout) } }
probe! { Semaphore => [fn f(&self, ctx: &Context) -> Result<usize>] { Self::available(self, ctx) } }
probe! { Semaphore: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>, permits: usize, limit: usize) -> Result<Self>] { Self::create(ctx, name, permits, limit) } }
probe! { Semaphore: [Sized] => [fn f<'n>(ctx: &Context, name: impl Into<SharedName<'n>>) -> Result<Self>] { Self::open(ctx, name) } }
probe! { Semaphore => [fn f(&self, ctx: &Context) -> Result<()>] { Self::post(self, ctx) } }
probe! { Semaphore => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<()>] { Self::wait(self, ctx, timeout) } }
probe! { Semaphore: [std::fmt::Debug] }
probe! { Semaphore: [Send] }
probe! { Semaphore: [Sync] }
probe! { Semaphore: [Unpin] }
probe! { Semaphore: [std::panic::RefUnwindSafe] }
probe! { Semaphore: [std::panic::UnwindSafe] }
use tenlane::SgdOptions as _;
probe! { SgdOptions: [Sized] => [fn f(self, dampening: f64) -> Self] { Self::dampening(self, dampening) } }
probe! { SgdOptions: [Sized] => [fn f(self, momentum: f64) -> Self] { Self::momentum(self, momentum) } }
probe! { SgdOptions: [Sized] => [fn f(self, nesterov: bool) -> Self] { Self::nesterov(self, nesterov) } }
probe! { SgdOptions: [Sized] => [fn f() -> Self] { Self::new() } }
probe! { SgdOptions: [Sized] => [fn f(self, weight_decay: f64) -> Self] { Self::weight_decay(self, weight_decay) } }
probe! { SgdOptions: [Clone] }
probe! { SgdOptions: [Default] }
probe! { SgdOptions: [std::fmt::Debug] }
probe! { SgdOptions: [Copy] }
probe! { SgdOptions: [Send] }
probe! { SgdOptions: [Sync] }
probe! { SgdOptions: [Unpin] }
probe! { SgdOptions: [std::panic::RefUnwindSafe] }
probe! { SgdOptions: [std::panic::UnwindSafe] }
use tenlane::SharedName as _;
probe! { SharedName<'a>: [Sized] => [fn f(name: &'a str) -> Self] { Self::new(name) }, generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [Sized] => [fn f(self) -> Self] { Self::or_open(self) }, generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [Sized] => [fn f(self) -> Self] { Self::persistent(self) }, generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [Sized] => [fn f(self) -> Self] { Self::read_only(self) }, generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [Sized] => [fn f(self, created: &'a mut bool) -> Self] { Self::report_created(self, created) }, generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [Sized] => [fn f(self, timeout: impl Timeout) -> Self] { Self::wait(self, timeout) }, generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [From<&'a T>], generic ['a, T: AsRef<str> + ?Sized] as ['a, T] where [T: 'a] }
probe! { SharedName<'a>: [Clone], generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [std::fmt::Debug], generic ['a] as ['a] where [] }
probe! { SharedName<'a>: [Unpin], generic ['a] as ['a] where [] }
use tenlane::SharedTensor as _;
probe! { SharedTensor: [Sized] => [unsafe fn f(raw: *mut sys::tl_tensor) -> Self] { Self::from_raw(raw) } }
probe! { SharedTensor => [fn f(&self, ctx: &Context, timeout: impl Timeout) -> Result<TensorGuard>] { Self::lock(self, ctx, timeout) } }
probe! { SharedTensor: [Clone] }
probe! { SharedTensor: [AsRef<TensorRef>] }
probe! { SharedTensor: [std::fmt::Debug] }
probe! { SharedTensor: [std::fmt::Display] }
probe! { SharedTensor: [std::ops::Deref] }
probe! { SharedTensor: [std::ops::Deref<Target = TensorRef>] }
probe! { SharedTensor: [std::ops::DerefMut] }
probe! { SharedTensor: [Exportable] }
probe! { &mut SharedTensor: [Viewable], generic ['a] as ['a] where [] }
probe! { &mut SharedTensor: [Viewable<Output = SharedTensor>], generic ['a] as ['a] where [] }
probe! { &mut SharedTensor: [Viewable<ReadOnly = View<'static>>], generic ['a] as ['a] where [] }
probe! { &SharedTensor: [Viewable], generic ['a] as ['a] where [] }
probe! { &SharedTensor: [Viewable<Output = SharedTensor>], generic ['a] as ['a] where [] }
probe! { &SharedTensor: [Viewable<ReadOnly = View<'static>>], generic ['a] as ['a] where [] }
probe! { SharedTensor: [Viewable], generic ['a] as ['a] where [] }
probe! { SharedTensor: [Viewable<Output = SharedTensor>], generic ['a] as ['a] where [] }
probe! { SharedTensor: [Viewable<ReadOnly = View<'static>>], generic ['a] as ['a] where [] }
probe! { SharedTensor: [Send] }
probe! { SharedTensor: [Sync] }
probe! { SharedTensor: [Unpin] }
probe! { SharedTensor: [std::panic::RefUnwindSafe] }
probe! { SharedTensor: [std::panic::UnwindSafe] }
use tenlane::Slot as _;
probe! { Slot => [fn f(&self, name: &str) -> Result<View<'_>>] { Self::get(self, name) } }
probe! { Slot => [fn f<const N: usize>(&mut self, names: [&str; N]) -> Result<[ViewMut<'_>; N]>] { Self::get_disjoint_mut::<N>(self, names) } }
probe! { Slot => [fn f(&mut self, name: &str) -> Result<ViewMut<'_>>] { Self::get_mut(self, name) } }
probe! { Slot => [fn f(&self) -> impl Iterator<Item = &str>] { Self::names(self) } }
probe! { Slot => [fn f<T: Number>(&self, name: &str) -> Result<&[T]>] { Self::slice::<T>(self, name) } }
probe! { Slot => [fn f<T: Number>(&mut self, name: &str) -> Result<&mut [T]>] { Self::slice_mut::<T>(self, name) } }
probe! { Slot: [std::fmt::Debug] }
probe! { Slot: [Send] }
probe! { Slot: [Sync] }
probe! { Slot: [Unpin] }
probe! { Slot: [std::panic::RefUnwindSafe] }
use tenlane::Tensor as _;
#[cfg(feature = "ndarray")] probe! { Tensor => [fn f<T: Number>(&self) -> Result<ndarray::ArrayViewD<'_, T>>] { Self::as_array::<T>(self) } }
#[cfg(feature = "ndarray")] probe! { Tensor => [fn f<T: Number>(&mut self) -> Result<ndarray::ArrayViewMutD<'_, T>>] { Self::as_array_mut::<T>(self) } }
probe! { Tensor => [fn f<T: Number>(&mut self) -> Result<&mut [T]>] { Self::as_mut_slice::<T>(self) } }
probe! { Tensor => [fn f<T: Number>(&self) -> Result<&[T]>] { Self::as_slice::<T>(self) } }
probe! { Tensor: [Sized] => [unsafe fn f(raw: *mut sys::tl_tensor) -> Self] { Self::from_raw(raw) } }
probe! { Tensor: [Sized] => [fn f(self) -> *mut sys::tl_tensor] { Self::into_raw(self) } }
probe! { Tensor: [Sized] => [fn f(self) -> View<'static>] { Self::into_view(self) } }
probe! { Tensor: [AsRef<TensorRef>] }
probe! { Tensor: [std::fmt::Debug] }
probe! { Tensor: [std::fmt::Display] }
probe! { Tensor: [std::ops::Deref] }
probe! { Tensor: [std::ops::Deref<Target = TensorRef>] }
probe! { Tensor: [std::ops::DerefMut] }
probe! { Tensor: [Exportable] }
probe! { &'a mut Tensor: [Viewable], generic ['a] as ['a] where [] }
probe! { &'a mut Tensor: [Viewable<Output = ViewMut<'a>>], generic ['a] as ['a] where [] }
probe! { &'a mut Tensor: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { &'a Tensor: [Viewable], generic ['a] as ['a] where [] }
probe! { &'a Tensor: [Viewable<Output = View<'a>>], generic ['a] as ['a] where [] }
probe! { &'a Tensor: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { Tensor: [Viewable], generic ['a] as ['a] where [] }
probe! { Tensor: [Viewable<Output = Tensor>], generic ['a] as ['a] where [] }
probe! { Tensor: [Viewable<ReadOnly = View<'static>>], generic ['a] as ['a] where [] }
probe! { Tensor: [Send] }
probe! { Tensor: [Sync] }
probe! { Tensor: [Unpin] }
probe! { Tensor: [std::panic::RefUnwindSafe] }
probe! { Tensor: [std::panic::UnwindSafe] }
use tenlane::TensorGuard as _;
probe! { TensorGuard => [fn f(&self) -> bool] { Self::holder_died(self) } }
probe! { TensorGuard: [AsRef<TensorRef>] }
probe! { TensorGuard: [std::fmt::Debug] }
probe! { TensorGuard: [std::ops::Deref] }
probe! { TensorGuard: [std::ops::Deref<Target = TensorRef>] }
probe! { TensorGuard: [std::ops::DerefMut] }
probe! { TensorGuard: [Send] }
probe! { TensorGuard: [Sync] }
probe! { TensorGuard: [Unpin] }
probe! { TensorGuard: [std::panic::RefUnwindSafe] }
probe! { TensorGuard: [std::panic::UnwindSafe] }
use tenlane::TensorRef as _;
probe! { TensorRef => [fn f(&mut self) -> *mut u8] { Self::as_mut_ptr(self) } }
probe! { TensorRef => [fn f(&self) -> *const u8] { Self::as_ptr(self) } }
probe! { TensorRef => [fn f(&self) -> *const sys::tl_tensor] { Self::as_raw(self) } }
probe! { TensorRef => [fn f(&mut self) -> *mut sys::tl_tensor] { Self::as_raw_mut(self) } }
probe! { TensorRef => [fn f(&self) -> usize] { Self::count(self) } }
probe! { TensorRef => [fn f(&self) -> DType] { Self::dtype(self) } }
probe! { TensorRef => [fn f(&self) -> bool] { Self::is_contiguous(self) } }
probe! { TensorRef => [fn f(&self) -> bool] { Self::is_read_only(self) } }
probe! { TensorRef => [fn f(&self) -> bool] { Self::is_shared(self) } }
probe! { TensorRef => [fn f(&self) -> usize] { Self::rank(self) } }
probe! { TensorRef => [fn f(&self) -> &[usize]] { Self::shape(self) } }
probe! { TensorRef => [fn f<const N: usize>(&self) -> Result<[usize; N]>] { Self::sizes::<N>(self) } }
probe! { TensorRef => [fn f(&self) -> &[isize]] { Self::strides(self) } }
probe! { TensorRef => [fn f(&self) -> View<'_>] { Self::view(self) } }
probe! { TensorRef => [fn f(&mut self) -> ViewMut<'_>] { Self::view_mut(self) } }
probe! { TensorRef: [AsRef<TensorRef>] }
probe! { View<'_>: [AsRef<TensorRef>] }
probe! { ViewMut<'_>: [AsRef<TensorRef>] }
probe! { TensorRef: [std::fmt::Debug] }
probe! { TensorRef: [std::fmt::Display] }
probe! { &'a mut TensorRef: [Viewable], generic ['a] as ['a] where [] }
probe! { &'a mut TensorRef: [Viewable<Output = ViewMut<'a>>], generic ['a] as ['a] where [] }
probe! { &'a mut TensorRef: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { &'a TensorRef: [Viewable], generic ['a] as ['a] where [] }
probe! { &'a TensorRef: [Viewable<Output = View<'a>>], generic ['a] as ['a] where [] }
probe! { &'a TensorRef: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { TensorRef: [Send] }
probe! { TensorRef: [Sync] }
probe! { TensorRef: [Unpin] }
probe! { TensorRef: [std::panic::RefUnwindSafe] }
probe! { TensorRef: [std::panic::UnwindSafe] }
use tenlane::Tolerance as _;
probe! { Tolerance: [Sized] => [fn f(self, atol: f64) -> Self] { Self::atol(self, atol) } }
probe! { Tolerance: [Sized] => [fn f(self, equal_nan: bool) -> Self] { Self::equal_nan(self, equal_nan) } }
probe! { Tolerance: [Sized] => [fn f(dtype: DType) -> Self] { Self::of(dtype) } }
probe! { Tolerance: [Sized] => [fn f(self, rtol: f64) -> Self] { Self::rtol(self, rtol) } }
probe! { Tolerance: [Clone] }
probe! { Tolerance: [PartialEq] }
probe! { Tolerance: [std::fmt::Debug] }
probe! { Tolerance: [Copy] }
probe! { Tolerance: [Send] }
probe! { Tolerance: [Sync] }
probe! { Tolerance: [Unpin] }
probe! { Tolerance: [std::panic::RefUnwindSafe] }
probe! { Tolerance: [std::panic::UnwindSafe] }
use tenlane::Version as _;
probe! { Version => [fn f(&self) -> u64] { Self::number(self) } }
probe! { Version: [std::fmt::Debug] }
probe! { Version: [std::ops::Deref] }
probe! { Version: [std::ops::Deref<Target = Bundle>] }
probe! { Version: [Send] }
probe! { Version: [Sync] }
probe! { Version: [Unpin] }
probe! { Version: [std::panic::RefUnwindSafe] }
probe! { Version: [std::panic::UnwindSafe] }
use tenlane::View as _;
#[cfg(feature = "ndarray")] probe! { View<'_> => [fn f<T: Number>(&self) -> Result<ndarray::ArrayViewD<'_, T>>] { Self::as_array::<T>(self) } }
probe! { View<'_> => [fn f<T: Number>(&self) -> Result<&[T]>] { Self::as_slice::<T>(self) } }
probe! { View<'_>: [Sized] => [unsafe fn f(raw: *const sys::tl_tensor) -> Self] { Self::from_raw(raw) } }
probe! { View<'_>: [std::fmt::Debug] }
probe! { View<'_>: [std::fmt::Display] }
probe! { View<'_>: [std::ops::Deref] }
probe! { View<'_>: [std::ops::Deref<Target = TensorRef>] }
probe! { View<'static>: [Exportable] }
probe! { View<'a>: [Clone], generic ['a] as ['a] where [] }
probe! { &View<'a>: [Viewable], generic ['a] as ['a] where [] }
probe! { &View<'a>: [Viewable<Output = View<'a>>], generic ['a] as ['a] where [] }
probe! { &View<'a>: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { View<'a>: [Viewable], generic ['a] as ['a] where [] }
probe! { View<'a>: [Viewable<Output = View<'a>>], generic ['a] as ['a] where [] }
probe! { View<'a>: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { View<'a>: [Send], generic ['a] as ['a] where [] }
probe! { View<'a>: [Sync], generic ['a] as ['a] where [] }
probe! { View<'a>: [Unpin], generic ['a] as ['a] where [] }
probe! { View<'a>: [std::panic::RefUnwindSafe], generic ['a] as ['a] where [] }
probe! { View<'a>: [std::panic::UnwindSafe], generic ['a] as ['a] where [] }
use tenlane::ViewMut as _;
#[cfg(feature = "ndarray")] probe! { ViewMut<'_> => [fn f<T: Number>(&self) -> Result<ndarray::ArrayViewD<'_, T>>] { Self::as_array::<T>(self) } }
#[cfg(feature = "ndarray")] probe! { ViewMut<'_> => [fn f<T: Number>(&mut self) -> Result<ndarray::ArrayViewMutD<'_, T>>] { Self::as_array_mut::<T>(self) } }
probe! { ViewMut<'_> => [fn f<T: Number>(&mut self) -> Result<&mut [T]>] { Self::as_mut_slice::<T>(self) } }
probe! { ViewMut<'_> => [fn f<T: Number>(&self) -> Result<&[T]>] { Self::as_slice::<T>(self) } }
probe! { ViewMut<'_>: [Sized] => [unsafe fn f(raw: *mut sys::tl_tensor) -> Self] { Self::from_raw(raw) } }
probe! { ViewMut<'_>: [std::fmt::Debug] }
probe! { ViewMut<'_>: [std::fmt::Display] }
probe! { ViewMut<'_>: [std::ops::Deref] }
probe! { ViewMut<'_>: [std::ops::Deref<Target = TensorRef>] }
probe! { ViewMut<'_>: [std::ops::DerefMut] }
probe! { &'a mut ViewMut<'_>: [Viewable], generic ['a] as ['a] where [] }
probe! { &'a mut ViewMut<'_>: [Viewable<Output = ViewMut<'a>>], generic ['a] as ['a] where [] }
probe! { &'a mut ViewMut<'_>: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { &'a ViewMut<'_>: [Viewable], generic ['a] as ['a] where [] }
probe! { &'a ViewMut<'_>: [Viewable<Output = View<'a>>], generic ['a] as ['a] where [] }
probe! { &'a ViewMut<'_>: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [Viewable], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [Viewable<Output = ViewMut<'a>>], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [Viewable<ReadOnly = View<'a>>], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [Send], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [Sync], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [Unpin], generic ['a] as ['a] where [] }
probe! { ViewMut<'a>: [std::panic::RefUnwindSafe], generic ['a] as ['a] where [] }
const _: usize = tenlane::AUTO_THREADS;
const _: Option<std::time::Duration> = tenlane::FOREVER;
const _: usize = tenlane::INFER;
use tenlane::AtomicValue as _;
probe! { f32: [AtomicValue] }
probe! { f64: [AtomicValue] }
probe! { i32: [AtomicValue] }
probe! { i64: [AtomicValue] }
use tenlane::Dataset as _;
probe! { T => [fn f(&self) -> usize] { Self::count(self) }, generic [T: Dataset] as [T] where [] }
probe! { T => [fn f(&self) -> Vec<Field>] { Self::fields(self) }, generic [T: Dataset] as [T] where [] }
probe! { T => [fn f(&self, ctx: &Context, epoch: u64, index: usize, sample: &mut Slot) -> Result<(), BoxError>] { Self::load(self, ctx, epoch, index, sample) }, generic [T: Dataset] as [T] where [] }
probe! { &'static D: [Dataset], generic [D: Dataset + ?Sized] as [D] where [] }
probe! { Box<D>: [Dataset], generic [D: Dataset + ?Sized] as [D] where [] }
probe! { std::sync::Arc<D>: [Dataset], generic [D: Dataset + ?Sized] as [D] where [] }
use tenlane::Element as _;
probe! { T => [fn f() -> DType] { Self::DTYPE }, generic [T: Element] as [T] where [] }
probe! { bool: [Element] }
probe! { f32: [Element] }
probe! { f64: [Element] }
#[cfg(feature = "half")] probe! { half::bf16: [Element] }
#[cfg(feature = "half")] probe! { half::f16: [Element] }
probe! { i16: [Element] }
probe! { i32: [Element] }
probe! { i64: [Element] }
probe! { i8: [Element] }
probe! { u8: [Element] }
use tenlane::Exportable as _;
use tenlane::Number as _;
probe! { f32: [Number] }
probe! { f64: [Number] }
#[cfg(feature = "half")] probe! { half::bf16: [Number] }
#[cfg(feature = "half")] probe! { half::f16: [Number] }
probe! { i16: [Number] }
probe! { i32: [Number] }
probe! { i64: [Number] }
probe! { i8: [Number] }
probe! { u8: [Number] }
use tenlane::Operand as _;
probe! { bool: [Operand] }
probe! { f32: [Operand] }
probe! { f64: [Operand] }
probe! { i16: [Operand] }
probe! { i32: [Operand] }
probe! { i64: [Operand] }
probe! { i8: [Operand] }
probe! { u16: [Operand] }
probe! { u32: [Operand] }
probe! { u8: [Operand] }
probe! { usize: [Operand] }
probe! { &T: [Operand], generic [T: AsRef<TensorRef> + ?Sized] as [T] where [] }
use tenlane::Pair as _;
probe! { [usize; 2]: [Pair] }
probe! { usize: [Pair] }
use tenlane::Position as _;
probe! { i32: [Position] }
probe! { i64: [Position] }
probe! { isize: [Position] }
probe! { u32: [Position] }
probe! { u64: [Position] }
probe! { usize: [Position] }
use tenlane::Timeout as _;
probe! { Option<std::time::Duration>: [Timeout] }
probe! { std::time::Duration: [Timeout] }
use tenlane::Viewable as _;
const _: () = { fn f() -> &'static str { tenlane::version() } };
use tenlane::BoxError as _;
use tenlane::Result as _;
