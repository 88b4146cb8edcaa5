def render(r):
    return ""
