"""Reading a History's report to its end."""


async def report_pages(history, start, end, by_region=False):
    after = ""
    while after is not None:
        page = await history.report(start, end, by_region=by_region, after=after)
        yield page.lines
        after = page.next


async def whole_report(history, start, end, by_region=False):
    return [line async for lines in report_pages(history, start, end, by_region) for line in lines]
