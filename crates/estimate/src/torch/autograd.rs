//! Tensors, the tape of operators that made them, and the backward pass over it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::ledger::{Holding, Ledger, Moment, Storage};
use super::{Kernel, Width};
use crate::Phase;
use crate::allocator::Event;
use crate::size::Size;

/// A view of some storage. Cloning it is giving it another name; operators take it by value.
#[derive(Clone)]
pub(crate) struct Tensor {
    pub elements: Size,
    pub width: Width,
    pub(super) storage: Rc<Storage>,
    /// Its place on the tape, if it needs a gradient.
    node: Option<usize>,
    pub(super) tape: Rc<Tape>,
}

#[derive(Default)]
pub(crate) struct Tape {
    ledger: Rc<RefCell<Ledger>>,
    nodes: RefCell<Vec<Node>>,
    kernels: RefCell<Vec<Kernel>>,
    recording: Cell<bool>,
    recomputing: Cell<bool>,
    /// Whether new tensors belong to the logits.
    in_head: Cell<bool>,
}

#[derive(Default)]
struct Node {
    role: Role,
    inputs: Vec<Edge>,
    saved: Vec<Rc<Storage>>,
    /// What its backward holds for a moment, beside the gradients that it makes.
    scratch: Size,
    /// What its backward runs, where that is more than a pass over its tensors.
    kernels: Vec<Kernel>,
    in_head: bool,
    gradient: Option<Rc<Storage>>,
}

#[derive(Default)]
enum Role {
    #[default]
    Operator,
    Parameter,
    /// Runs a block again, to get what its backward needs.
    Checkpoint(Box<dyn FnOnce() -> Tensor>),
}

struct Edge {
    node: usize,
    flow: Flow,
}

/// How an input gets its gradient.
#[derive(Clone, Copy)]
pub(super) enum Flow {
    /// As a new tensor of so many bytes.
    New(Size),
    /// As the output's own, or a view of it.
    Through,
    /// As one of several pieces that wait to be joined.
    Piece,
}

impl Tape {
    pub(crate) fn new(training: bool) -> Rc<Self> {
        Rc::new(Self { recording: Cell::new(training), ..Self::default() })
    }

    /// A tensor that needs no gradient.
    pub(crate) fn tensor(self: &Rc<Self>, elements: Size, width: Width) -> Tensor {
        self.held_as(activations(self.in_head.get()), elements, width)
    }

    pub(crate) fn held_as(self: &Rc<Self>, holding: Holding, elements: Size, width: Width) -> Tensor {
        let storage = Storage::new(&self.ledger, holding, elements * width);
        Tensor { elements, width, storage, node: None, tape: Rc::clone(self) }
    }

    /// A weight. It is resident throughout, so its own bytes are counted elsewhere; its gradient is counted here.
    pub(crate) fn parameter(self: &Rc<Self>, elements: Size, width: Width, trainable: bool) -> Tensor {
        let node =
            (trainable && self.recording.get()).then(|| self.push(Node { role: Role::Parameter, ..Node::default() }));
        Tensor { elements, node, ..self.held_as(Holding::Weights, Size::default(), width) }
    }

    pub(crate) fn enter_head(&self) {
        self.in_head.set(true);
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.ledger.borrow_mut().enter(phase);
    }

    pub(crate) fn is_recomputing(&self) -> bool {
        self.recomputing.get()
    }

    /// Runs `block` without keeping anything but what it captures, and again during backward.
    pub(crate) fn checkpoint(&self, block: impl Fn() -> Tensor + 'static) -> Tensor {
        let was_recording = self.recording.replace(false);
        let output = block();
        self.recording.set(was_recording);
        let node = Node { role: Role::Checkpoint(Box::new(block)), ..Node::default() };
        Tensor { node: Some(self.push(node)), ..output }
    }

    /// Notes an allocation that the first step makes here and every later one finds. The peaks do not count it.
    pub(crate) fn keep(&self, bytes: Size) {
        self.ledger.borrow_mut().events.push(Event::Keep(bytes));
    }

    /// Runs backward from `loss`, last operator first. Each parameter's gradient stays, cut down to `kept_share` of it.
    pub(crate) fn backward(self: &Rc<Self>, loss: Tensor, kept_share: f64) -> impl Sized + use<> {
        self.enter(Phase::Backward);
        self.in_head.set(false);
        self.recomputing.set(true);
        if let Some(node) = loss.node {
            self.deliver(&Edge { node, flow: Flow::Through }, Rc::clone(&loss.storage));
        }
        let mut gradients = Vec::new();
        while let Some(mut node) = self.pop() {
            match (std::mem::take(&mut node.role), node.gradient.take()) {
                (Role::Parameter, Some(whole)) if kept_share == 1.0 => gradients.push(whole),
                (Role::Parameter, Some(whole)) => {
                    let bytes = whole.bytes.scaled(kept_share);
                    drop(whole);
                    gradients.push(Storage::new(&self.ledger, Holding::Gradients, bytes));
                }
                (Role::Operator, Some(gradient)) => self.differentiate(node, gradient),
                (Role::Checkpoint(block), Some(gradient)) => {
                    if let Some(node) = block().node {
                        self.deliver(&Edge { node, flow: Flow::Through }, gradient);
                    }
                }
                (_, None) => {}
            }
        }
        gradients
    }

    /// Every allocation and release so far.
    pub(crate) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.ledger.borrow_mut().events)
    }

    pub(crate) fn run(&self, kernel: Kernel) {
        self.kernels.borrow_mut().push(kernel);
    }

    /// Every kernel so far.
    pub(crate) fn take_kernels(&self) -> Vec<Kernel> {
        self.kernels.take()
    }

    pub(crate) fn kernel_count(&self) -> usize {
        self.kernels.borrow().len()
    }

    pub(crate) fn take_peaks(&self) -> Vec<Moment> {
        self.ledger.borrow_mut().take_peaks()
    }

    /// Each new gradient is made from the output's, and from its share of what the operator saved.
    fn run_backward_of(&self, node: &Node, gradient: Size) {
        if !node.kernels.is_empty() {
            return self.kernels.borrow_mut().extend(&node.kernels);
        }
        let made =
            || node.inputs.iter().filter_map(|edge| if let Flow::New(bytes) = edge.flow { Some(bytes) } else { None });
        let others = node.saved.iter().fold(node.scratch * 2, |sum, saved| sum + saved.bytes);
        made().for_each(|bytes| self.run(Kernel::moving(gradient + bytes + others / made().count() as u64)));
    }

    fn differentiate(&self, node: Node, gradient: Rc<Storage>) {
        self.run_backward_of(&node, gradient.bytes);
        let scratch = (node.scratch != Size::default())
            .then(|| Storage::new(&self.ledger, activations(node.in_head), node.scratch));
        let make = |edge: &Edge| match edge.flow {
            Flow::New(bytes) => Storage::new(&self.ledger, self.gradient_holding(edge.node), bytes),
            Flow::Through | Flow::Piece => Rc::clone(&gradient),
        };
        let made: Vec<_> = node.inputs.iter().map(make).collect();
        drop((scratch, gradient, node.saved));
        node.inputs.iter().zip(made).for_each(|(edge, gradient)| self.deliver(edge, gradient));
    }

    fn deliver(&self, edge: &Edge, gradient: Rc<Storage>) {
        let holding = self.gradient_holding(edge.node);
        let target = &mut self.nodes.borrow_mut()[edge.node];
        if target.gradient.is_some() && !matches!(edge.flow, Flow::Piece) {
            self.run(Kernel::moving(gradient.bytes * 3));
        }
        target.gradient = Some(match (target.gradient.take(), edge.flow) {
            (None, _) => gradient,
            (Some(earlier), Flow::Piece) => {
                target.saved.push(gradient);
                earlier
            }
            // The sum is a third tensor, which is what makes a tied embedding's gradient so costly.
            (Some(earlier), _) if earlier.bytes.covers(gradient.bytes) => {
                Storage::new(&self.ledger, holding, gradient.bytes)
            }
            (Some(earlier), _) => Storage::new(&self.ledger, holding, earlier.bytes),
        });
    }

    fn gradient_holding(&self, node: usize) -> Holding {
        match &self.nodes.borrow()[node] {
            Node { role: Role::Parameter, .. } => Holding::Gradients,
            node => activations(node.in_head),
        }
    }

    fn push(&self, node: Node) -> usize {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push(Node { in_head: self.in_head.get(), ..node });
        nodes.len() - 1
    }

    fn pop(&self) -> Option<Node> {
        self.nodes.borrow_mut().pop()
    }
}

fn activations(in_head: bool) -> Holding {
    if in_head { Holding::Logits } else { Holding::Activations }
}

impl Tensor {
    pub(crate) fn bytes(&self) -> Size {
        self.elements * self.width
    }

    pub(crate) fn needs_gradient(&self) -> bool {
        self.node.is_some() && self.tape.recording.get()
    }

    /// Marks a tensor as needing a gradient although nothing before it does.
    pub(crate) fn requiring_gradient(self) -> Self {
        let node = self.node.or_else(|| self.tape.recording.get().then(|| self.tape.push(Node::default())));
        Self { node, ..self }
    }

    /// Records this tensor as an operator's output, if one of its inputs needs a gradient. Unless it is a view, a kernel
    /// has read the inputs and written it.
    pub(super) fn made_from<'a>(self, inputs: impl IntoIterator<Item = (&'a Tensor, Flow), IntoIter: Clone>) -> Self {
        let inputs = inputs.into_iter();
        if inputs.clone().all(|(input, _)| !Rc::ptr_eq(&input.storage, &self.storage)) {
            self.tape.run(Kernel::moving(inputs.clone().fold(self.bytes(), |sum, (input, _)| sum + input.bytes())));
        }
        if !self.tape.recording.get() {
            return Self { node: None, ..self };
        }
        let inputs: Vec<_> = inputs.filter_map(|(input, flow)| Some(Edge { node: input.node?, flow })).collect();
        let node = (!inputs.is_empty()).then(|| self.tape.push(Node { inputs, ..Node::default() }));
        Self { node, ..self }
    }

    /// Keeps `tensor` until the backward of the operator that made this one.
    pub(super) fn saving(self, tensor: &Tensor) -> Self {
        self.with_node(|node| node.saved.push(Rc::clone(&tensor.storage)))
    }

    /// Lets the backward of the operator that made this tensor hold so much more for a moment.
    pub(crate) fn with_scratch(self, bytes: Size) -> Self {
        self.with_node(|node| node.scratch += bytes)
    }

    /// Amends the kernel that has just made this tensor. Backward runs its like so many times for each gradient.
    pub(super) fn made_by(self, amend: impl FnOnce(Kernel) -> Kernel, times_a_gradient: f64) -> Self {
        let Some(kernel) = self.tape.kernels.borrow_mut().pop().map(amend) else { return self };
        self.tape.run(kernel);
        self.with_node(|node| node.kernels = vec![kernel.repeated(times_a_gradient * node.inputs.len() as f64)])
    }

    /// Lets the product that made this tensor also run `kernel`, and its backward too.
    pub(crate) fn also_running(self, kernel: Kernel) -> Self {
        self.tape.run(kernel);
        self.with_node(|node| node.kernels.push(kernel))
    }

    fn with_node(self, change: impl FnOnce(&mut Node)) -> Self {
        if let Some(node) = self.node {
            change(&mut self.tape.nodes.borrow_mut()[node]);
        }
        self
    }
}
