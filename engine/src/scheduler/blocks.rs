//! The blocks of the KV cache: who holds them, and which is evicted next.

use std::collections::BTreeMap;

use weir_compute::BLOCK_TOKENS;

use super::prefixes::{NodeId, PrefixTree};

#[derive(Clone, Default)]
struct Block {
    holders: u32,
    /// The prefix that it caches.
    node: Option<NodeId>,
    /// Its place in [`BlockPool::idle`], while it is there.
    released_at: u64,
}

pub(super) struct BlockPool {
    pub(super) prefixes: PrefixTree,
    blocks: Vec<Block>,
    /// Blocks that hold nothing. A stack, so that memory already touched is used first.
    empty: Vec<u32>,
    /// Blocks that nobody holds but that cache a prefix, least recently used first.
    idle: BTreeMap<u64, u32>,
    /// Beyond this many, an idle block is recycled before an empty one is touched.
    most_idle: usize,
    clock: u64,
}

impl BlockPool {
    pub(super) fn new(blocks: usize, most_idle: usize) -> Self {
        Self {
            prefixes: PrefixTree::default(),
            blocks: vec![Block::default(); blocks],
            empty: (0..blocks as u32).rev().collect(),
            idle: BTreeMap::new(),
            most_idle,
            clock: 0,
        }
    }

    pub(super) fn available(&self) -> usize {
        self.empty.len() + self.idle.len()
    }

    pub(super) fn held(&self) -> usize {
        self.blocks.len() - self.available()
    }

    /// Takes the `cached` blocks and enough others to make `total`, or none at all.
    pub(super) fn claim(&mut self, mut cached: Vec<u32>, total: usize) -> Option<Vec<u32>> {
        let shared = cached.iter().filter(|&&id| self.blocks[id as usize].holders > 0).count();
        if total - shared > self.available() {
            return None;
        }
        for &id in &cached {
            let block = &mut self.blocks[id as usize];
            if block.holders == 0 {
                self.idle.remove(&block.released_at);
            }
            block.holders += 1;
        }
        cached.extend((cached.len()..total).map_while(|_| self.allocate()));
        Some(cached)
    }

    pub(super) fn allocate(&mut self) -> Option<u32> {
        let empty = self.empty.pop_if(|_| self.idle.len() <= self.most_idle);
        let id = empty.or_else(|| Some(self.idle.pop_first()?.1))?;
        self.evict(id);
        self.blocks[id as usize].holders = 1;
        Some(id)
    }

    /// Lets go of a sequence's blocks, last first: a prefix must outlive what continues it.
    pub(super) fn release(&mut self, table: &[u32]) {
        for &id in table.iter().rev() {
            let block = &mut self.blocks[id as usize];
            block.holders -= 1;
            if block.holders > 0 {
                continue;
            }
            if block.node.is_some() {
                self.clock += 1;
                block.released_at = self.clock;
                self.idle.insert(self.clock, id);
            } else {
                self.empty.push(id);
            }
        }
    }

    /// Offers the last block of `table`, now full of `tokens`, to later sequences.
    pub(super) fn cache(&mut self, table: &[u32], tokens: [u32; BLOCK_TOKENS]) {
        let Some((&id, before)) = table.split_last() else { return };
        let parent = before.last().map(|&parent| self.blocks[parent as usize].node);
        // A sequence that ran when the cache was cleared has no parent to continue.
        if parent != Some(None) && self.blocks[id as usize].node.is_none() {
            let node = self.prefixes.add_copy((parent.flatten(), tokens), id);
            self.blocks[id as usize].node = Some(node);
        }
    }

    pub(super) fn clear_cache(&mut self) {
        (0..self.blocks.len() as u32).for_each(|id| self.evict(id));
        self.empty.extend(std::mem::take(&mut self.idle).into_values());
    }

    fn evict(&mut self, id: u32) {
        if let Some(node) = self.blocks[id as usize].node.take() {
            self.prefixes.remove_copy(node, id);
        }
    }

    #[cfg(test)]
    pub(super) fn cached_blocks(&self) -> impl Iterator<Item = usize> {
        (0..self.blocks.len()).filter(|&id| self.blocks[id].node.is_some())
    }
}
