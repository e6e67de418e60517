//! A tree of the prefixes that are cached or still to be computed, one node for each block.
//!
//! The cache and the queue share it, so the count of what the queue must compute follows every
//! change to either, and nothing has to walk the queue.

use std::collections::HashMap;
use std::sync::Arc;

use slab::Slab;
use weir_compute::BLOCK_TOKENS;

pub(super) type NodeId = usize;

/// The nodes of a sequence's full blocks, short of its last token, whose logits are needed.
pub(super) type Path = Arc<[NodeId]>;

/// A block's parent and its tokens. Keys are compared whole, so no hash collision can serve one
/// prompt another's KV.
type Key = (Option<NodeId>, [u32; BLOCK_TOKENS]);

/// What a sequence is doing about the prefixes on its path.
#[derive(Clone, Copy)]
pub(super) enum Interest {
    Waiting,
    Computing,
}

struct Node {
    key: Key,
    children: u32,
    /// The blocks that hold its KV. There are several when sequences generate the same tokens.
    copies: Vec<u32>,
    /// How many sequences have each [`Interest`] in it.
    interested: [u32; 2],
}

impl Node {
    fn is(&self, interest: Interest) -> bool {
        self.interested[interest as usize] > 0
    }

    fn is_missing(&self) -> bool {
        self.is(Interest::Waiting) && !self.is(Interest::Computing) && self.copies.is_empty()
    }

    fn is_unused(&self) -> bool {
        self.children == 0 && self.copies.is_empty() && self.interested == [0; 2]
    }
}

#[derive(Default)]
pub(super) struct PrefixTree {
    nodes: Slab<Node>,
    by_key: HashMap<Key, NodeId>,
    missing: usize,
}

impl PrefixTree {
    /// Tokens that a waiting sequence needs, and that are neither cached nor being computed.
    pub(super) fn missing_tokens(&self) -> usize {
        self.missing * BLOCK_TOKENS
    }

    /// The caller must register an interest in the path, or its new nodes are never freed.
    pub(super) fn path(&mut self, tokens: &[u32]) -> Path {
        let mut parent = None;
        let descend = |&block| *parent.insert(self.child(parent, block));
        tokens[..tokens.len() - 1].as_chunks().0.iter().map(descend).collect()
    }

    pub(super) fn register(&mut self, path: &[NodeId], interest: Interest) {
        path.iter().for_each(|&id| self.update(id, |node| node.interested[interest as usize] += 1));
    }

    pub(super) fn withdraw(&mut self, path: &[NodeId], interest: Interest) {
        path.iter().for_each(|&id| self.update(id, |node| node.interested[interest as usize] -= 1));
    }

    /// How many of the path's nodes are cached. They are its first, as a block is evicted before
    /// its parent.
    pub(super) fn cached(&self, path: &[NodeId]) -> usize {
        path.partition_point(|&id| !self.nodes[id].copies.is_empty())
    }

    /// The blocks that a sequence can start from.
    pub(super) fn cached_blocks(&self, path: &[NodeId]) -> Vec<u32> {
        path.iter().map_while(|&id| self.nodes[id].copies.last().copied()).collect()
    }

    /// Whether a running sequence is about to compute the first node that is not cached.
    pub(super) fn is_being_extended(&self, path: &[NodeId]) -> bool {
        path.get(self.cached(path)).is_some_and(|&id| self.nodes[id].is(Interest::Computing))
    }

    pub(super) fn add_copy(&mut self, (parent, tokens): Key, block: u32) -> NodeId {
        let id = self.child(parent, tokens);
        self.update(id, |node| node.copies.push(block));
        id
    }

    pub(super) fn remove_copy(&mut self, id: NodeId, block: u32) {
        self.update(id, |node| node.copies.retain(|&copy| copy != block));
    }

    fn child(&mut self, parent: Option<NodeId>, tokens: [u32; BLOCK_TOKENS]) -> NodeId {
        let key = (parent, tokens);
        *self.by_key.entry(key).or_insert_with(|| {
            if let Some(parent) = parent {
                self.nodes[parent].children += 1;
            }
            self.nodes.insert(Node { key, children: 0, copies: Vec::new(), interested: [0; 2] })
        })
    }

    fn update(&mut self, mut id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id];
        self.missing -= usize::from(node.is_missing());
        change(node);
        self.missing += usize::from(node.is_missing());
        while self.nodes[id].is_unused() {
            let key = self.nodes.remove(id).key;
            self.by_key.remove(&key);
            let Some(parent) = key.0 else { break };
            self.nodes[parent].children -= 1;
            id = parent;
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.by_key.is_empty()
    }
}
