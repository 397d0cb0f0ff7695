from makeway.handlers.framework import NoMemories


async def test_kopf_remembers_neither_reviews_nor_events():
    memories = NoMemories()
    await memories.recall_memo({"metadata": {"uid": "reviewed"}}, ephemeral=False)
    await memories.recall({"metadata": {"uid": "watched"}}, noticed_by_listing=True)
    assert list(memories.iter_all_memories()) == []
